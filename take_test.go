package pawl_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// takers are the ways into the fast path. Each returns a take on a limit of its own.
var takers = map[string]func(pawl.Policy) func(n int64) pawl.Decision{
	"Take":   func(p pawl.Policy) func(int64) pawl.Decision { return check.Must(pawl.New(p)).Take },
	"Decide": func(p pawl.Policy) func(int64) pawl.Decision { return deciding(check.Must(pawl.New(p))) },
	"a key's Take": func(p pawl.Policy) func(int64) pawl.Decision {
		k := check.Must(pawl.NewKeyed[int](p))
		return func(n int64) pawl.Decision { return k.Take(7, n) }
	},
	"a key's Decide": func(p pawl.Policy) func(int64) pawl.Decision {
		return deciding(pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p))))
	},
	"a plan's Decide": func(p pawl.Policy) func(int64) pawl.Decision {
		return deciding(check.Must(pawl.WithPolicy(table("1/h"), p)))
	},
	"DecideAll": func(p pawl.Policy) func(int64) pawl.Decision {
		users, global := table(p.String()), check.Must(pawl.New(p))
		return func(n int64) pawl.Decision { return decideAll(at(global, "", n), at(users, "key", n)).Decision }
	},
	"a joint": func(p pawl.Policy) func(int64) pawl.Decision {
		users := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p)))
		return deciding(check.Must(pawl.Join(pawl.Part{Gate: users}, pawl.Part{Gate: check.Must(pawl.New(p))})))
	},
}

func deciding(g pawl.Gate) func(int64) pawl.Decision {
	return func(n int64) pawl.Decision {
		return check.Must(g.Decide(context.Background(), pawl.Request{Key: "key", Cost: n}))
	}
}

// TakeAt never uses the fast path.
func TestFastPathDecidesAsTheGeneralOne(t *testing.T) {
	for _, text := range []string{
		"100/s burst 10", "7/30ms burst 5", "100/s burst 1", "interval-bucket 3/50ms capacity 8", "fixed-window 9/100ms", "leaky-bucket 100/s queue 3",
		"sliding-window 9/100ms", "sliding-window 9/100ms segments 200", "warm-up 100/s over 1s", "100/s burst 10 and fixed-window 30/s", "unlimited",
	} {
		for name, newTake := range takers {
			synctest.Test(t, func(t *testing.T) {
				general, random := limiter(text), rand.New(rand.NewPCG(1, 2))
				take := newTake(general.Policy())
				for i := range 500 {
					time.Sleep(time.Duration(random.IntN(3)) * time.Duration(random.ExpFloat64()*float64(10*ms)))
					n := max(1, random.Int64N(24)-12)
					if got, want := take(n), general.TakeAt(time.Now(), n); got != want {
						t.Fatalf("%s under %s, take %d of %d: got %+v, want %+v", name, text, i, n, got, want)
					}
				}
			})
		}
	}
}

// A bubble has no fast clock, so this is the one test of its bounds at work. Each decision lies between two exact readings.
func TestFastPathIsExactOnTheRealClock(t *testing.T) {
	const gap, burst = 20 * time.Microsecond, 50
	bucket := pawl.GCRA(pawl.Every(gap), burst)
	for _, p := range []pawl.Policy{bucket, pawl.GCRA(pawl.Every(gap), 1), pawl.All(bucket, pawl.SlidingWindow(pawl.PerHour(1e9), 10))} {
		for name, newTake := range takers {
			start := time.Now()
			take, taken := newTake(p), int64(0)
			// due is a time by which a token is surely there, or zero.
			for due := (time.Time{}); time.Since(start) < 40*ms; {
				before := time.Now()
				d := take(1)
				after := time.Now()
				switch {
				case d.Allowed:
					taken, due = taken+1, after.Add(gap)
				case before.After(due):
					t.Fatalf("%s under %v: refused %v after a token was due", name, p, before.Sub(due))
				case d.RetryAfter <= 0 || d.RetryAfter > gap+2*time.Microsecond:
					t.Fatalf("%s under %v: RetryAfter is %v", name, p, d.RetryAfter)
				default:
					due = after.Add(d.RetryAfter)
				}
				if bound := burst + int64(after.Sub(start)/gap) + 1; taken > bound {
					t.Fatalf("%s under %v: admitted %d, want at most %d", name, p, taken, bound)
				}
			}
		}
	}
}
