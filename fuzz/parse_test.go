package fuzz

import (
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

func FuzzParsePolicy(f *testing.F) {
	for _, seed := range []string{
		"100/s", "0.5 per second, burst=20", "sliding-window 1000/min segments 20 and 50 rps", "warm-up 5/1h30m over 1m 30s",
		"leaky bucket 3 every 250ms queue 0", "unlimited", "1,5/s", "interval-bucket 0/day capacity 7",
		"1.5M/day burst 2M", "1000/M",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := pawl.ParsePolicy(text)
		if err != nil {
			check.Is(t, err, pawl.ErrInvalid)
			return
		}
		check.Must(pawl.New(p))
		check.Equal(t, "after a round trip", check.Must(pawl.ParsePolicy(p.String())), p)
		check.Equal(t, "with other spacing", check.Must(pawl.ParsePolicy(" "+strings.Join(strings.Fields(text), "\t ")+"\n")), p)
	})
}

func FuzzPolicyString(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		p := pawl.All(anyWord(s), choice.OneOf(s, slidingWindow(s), warmUp(s), pawl.Unlimited()))
		if _, err := pawl.New(p); err == nil {
			check.Equal(t, "parsed", check.Must(pawl.ParsePolicy(p.String())), p)
		}
	})
}
