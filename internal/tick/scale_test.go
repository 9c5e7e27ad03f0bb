package tick

import (
	"math/big"
	"math/rand/v2"
	"testing"
	"time"
)

// A multiplier that is rounded down falls behind exactly where a whole number of ticks is due.
func TestScaleIsNeverBehindAndAtMostATickAhead(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		count, per := 1+random.Int64N(1e9), time.Second+time.Duration(random.Int64N(int64(time.Hour)))
		s, fits := Smooth(count, per, 1)
		for _, now := range []time.Duration{per * time.Duration(random.Int64N(1e5)), time.Duration(random.Int64N(int64(Lifetime)))} {
			exact := big.NewInt(int64(now))
			exact.Mul(exact, big.NewInt(count)).Mul(exact, new(big.Int).SetUint64(s.Cost)).Quo(exact, big.NewInt(int64(per)))
			if ahead := s.At(now) - exact.Uint64(); !fits || ahead > 1 {
				t.Fatalf("%d per %v at %v: %d ticks, want %v", count, per, now, s.At(now), exact)
			}
		}
	}
}
