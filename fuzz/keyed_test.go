package fuzz

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// FuzzKeyed compares a table, with its growth and sweeps, with a map of plain limiters.
func FuzzKeyed(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		policy := choice.OneOf(s, func(s *script) pawl.Policy {
			r := smallRate(s)
			return choice.OneOf(s, pawl.GCRA(r, s.Scaled(20)), pawl.FixedWindow(r), pawl.LeakyBucket(r, 3), pawl.Unlimited())
		}, slidingWindow, warmUp)
		table := check.Must(pawl.NewKeyed[string](policy(s)))
		// All are made now, as a limiter's ticks start with it.
		keys, plain := make([]string, 40), map[string]*pawl.Limiter{}
		for i := range keys {
			keys[i] = strings.Repeat("k", 2*i)
			plain[keys[i]] = check.Must(pawl.New(table.Policy()))
		}
		for filler := 0; s.More(); {
			key, n, span := keys[s.Scaled(40)-1], s.Scaled(8), time.Duration(s.Scaled(100_000))*time.Millisecond
			switch l := plain[key]; s.Below(12) {
			case 0, 1:
				time.Sleep(span)
			case 2:
				for range s.Scaled(2000) {
					filler++
					table.Allow(strconv.Itoa(filler))
				}
			case 3:
				p := policy(s)
				check.Is(t, table.SetPolicy(p), nil)
				for _, l := range plain {
					check.Is(t, l.SetPolicy(p), nil)
				}
			case 4:
				table.Charge(key, n)
				l.Charge(n)
			case 5:
				table.Refund(key, n)
				l.Refund(n)
			case 6:
				batch, allowed := []string{key, keys[0], key}, make([]bool, 3)
				table.AllowBatch(batch, allowed)
				check.Same(t, "AllowBatch", allowed, l.Allow(), plain[keys[0]].Allow(), l.Allow())
			case 7, 8:
				ours, theirs := table.Reserve(key, n, span), l.Reserve(n, span)
				check.Equal(t, "Reserve", ours.Decision, theirs.Decision)
				if n%2 == 1 {
					ours.Cancel()
					theirs.Cancel()
				}
			default:
				check.Equal(t, "Take", table.Take(key, n), l.Take(n))
			}
		}
	})
}
