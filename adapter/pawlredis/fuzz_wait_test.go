//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// FuzzWaitAll has one caller wait and settle, who must get each answer of local tables at the same time.
func FuzzWaitAll(f *testing.F) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		play := func(s choice.Script, newGate func(name string, p pawl.Policy) pawl.Gate) (log []string) {
			var gates []pawl.Gate
			for i := range 3 {
				p := choice.OneOf(&s, pawl.GCRA(evenRate(&s), 1+s.Below(12)), pawl.IntervalBucket(evenRate(&s), 9),
					pawl.FixedWindow(evenRate(&s)), pawl.SlidingWindow(pawl.Rate{Count: 8, Per: 64 * grain}, 4))
				gates, log = append(gates, newGate(strconv.Itoa(i), p)), append(log, p.String())
			}
			for start := time.Now(); s.More() && len(log) < 15; {
				time.Sleep(choice.OneOf(&s, 0, 0, time.Duration(s.Scaled(64))) * grain)
				var checks []pawl.Check
				for i, chosen := 0, 1+s.Below(7); i < len(gates); i++ {
					if chosen>>i&1 != 0 {
						checks = append(checks, at(gates[i], "k", s.Scaled(5)))
					}
				}
				ticket, err := pawl.WaitAll(ctx, checks...)
				entry := fmt.Sprint(time.Since(start), " ", ticket.Allowed, errors.Is(err, pawl.ErrNever))
				if err == nil {
					actual := s.Below(7)
					entry += fmt.Sprint(" ", ticket.Remaining, " left, settle ", actual, ticket.Settle(ctx, int(s.Below(int64(len(checks)))), actual))
				}
				log = append(log, entry)
			}
			return log
		}
		var want []string
		onStageTime(t, func() {
			want = play(*s, func(_ string, p pawl.Policy) pawl.Gate { return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))) })
		})
		stage.bubble(t, func(t *testing.T, b *bridge) {
			sameLogs(t, want, play(*s, func(name string, p pawl.Policy) pawl.Gate { return b.limiter(name, p) }))
		})
	})
}

// FuzzWaitersAreServed has callers on two nodes wait for two limits in every way, and some of them leave.
// No limit is exceeded, and the others are served before the limits could have given all costs one after another.
func FuzzWaitersAreServed(f *testing.F) {
	stage, names := newStage(f), slices.Sorted(maps.Keys(pairs))
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		stage.bubble(t, func(t *testing.T, b *bridge) {
			name := choice.OneOf(s, names...)
			b.roundTrip = choice.OneOf(s, 0, ms, 10*ms)
			used := [2]*meter{{perSecond: choice.OneOf[int64](s, 5, 20), burst: s.Scaled(4)}, {perSecond: choice.OneOf[int64](s, 20, 100), burst: 10 + s.Below(20)}}
			newNode := pairs[name](b, used[0].policy(), used[1].policy())
			var nodes [2][2]pawl.Gate
			for i := range nodes {
				nodes[i][0], nodes[i][1] = newNode()
			}
			all, stop := context.WithCancel(t.Context())
			defer stop()
			var callers sync.WaitGroup
			var enough time.Duration
			for i := 0; i < 12 && s.More(); i++ {
				time.Sleep(choice.OneOf(s, 0, 0, time.Duration(s.Scaled(300))*ms))
				gates, costs, verb := nodes[s.Below(2)], [2]int64{1, s.Scaled(used[1].burst)}, s.Below(6)
				ctx, patience := all, time.Duration(s.Scaled(1000))*ms
				switch s.Below(4) {
				case 0:
					ctx = until(all, patience)
				case 1:
					timed, cancel := context.WithTimeout(all, patience)
					t.Cleanup(cancel)
					ctx = timed
				}
				enough += 10*b.roundTrip + time.Second/time.Duration(used[0].perSecond) + time.Duration(costs[1])*time.Second/time.Duration(used[1].perSecond)
				callers.Go(func() {
					var err error
					switch verb {
					case 0, 1:
						costs[1-verb], err = 0, pawl.Wait(ctx, gates[verb], pawl.Request{Key: "k", Cost: costs[verb]})
					case 2:
						err = waits["Join"](gates[0], gates[1])(ctx, costs[1])
					case 3:
						_, err = pawl.WaitAll(ctx, at(gates[1], "k", costs[1]), at(gates[0], "k", 1))
					default:
						err = waits["WaitAll"](gates[0], gates[1])(ctx, costs[1])
					}
					if err == nil {
						used[0].add(costs[0])
						used[1].add(costs[1])
					} else if ctx == all || !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("%s, %v away: caller %d, of verb %d, fails after %v: %v", name, b.roundTrip, i, verb, time.Since(b.start), err)
					}
				})
			}
			defer time.AfterFunc(enough+ms, stop).Stop()
			callers.Wait()
			for _, m := range used {
				m.audit(t, time.Since(b.start), 5*b.roundTrip)
			}
		})
	})
}
