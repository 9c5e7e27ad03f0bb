package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

const perSecond, burst = 5000, 500

// twins decide alike, so changing between them must leave the bound as it is.
var twins = [2]pawl.Policy{pawl.GCRA(pawl.PerSecond(perSecond), burst), pawl.TokenBucket(pawl.PerSecond(perSecond), burst)}

// witness is a naive bucket. It hears of admissions a little after they happen, so it allows for those in between.
type witness struct {
	name     string
	late     float64
	mu       sync.Mutex
	used     float64
	at       time.Time
	admitted int64
}

func (w *witness) saw(admitted bool, broken func(string, ...any)) {
	if !admitted {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.used, w.at = max(w.used-now.Sub(w.at).Seconds()*perSecond, 0)+1, now
	w.admitted++
	if w.used > burst+w.late {
		broken("%s has %.0f tokens in use, with a burst of %d", w.name, w.used, burst)
	}
}

func limiters(ctx context.Context, broken func(string, ...any)) string {
	plain, sharded := check.Must(pawl.New(twins[0])), check.Must(pawl.New(twins[0], pawl.Sharded()))
	locked := check.Must(pawl.New(pawl.All(twins[0], pawl.SlidingWindow(pawl.PerSecond(2*perSecond), 10))))
	joint := check.Must(pawl.Join(pawl.Part{Gate: plain}, pawl.Part{Gate: locked}))
	onPlain, onSharded, onLocked := &witness{name: "a limiter", late: callers}, &witness{name: "Sharded", late: callers}, &witness{name: "All", late: callers}
	hammer(ctx, func() {
		onPlain.saw(plain.Allow(), broken)
		onSharded.saw(sharded.Allow(), broken)
		onLocked.saw(locked.Take(1).Allowed, broken)
		both := check.Must(joint.Decide(ctx, pawl.Request{})).Allowed
		onPlain.saw(both, broken)
		onLocked.saw(both, broken)
		if rand.N(100) == 0 {
			booking := plain.Reserve(1, time.Second)
			booking.Cancel()
			onPlain.saw(booking.Allowed && booking.Delay == 0, broken)
			check.Must(0, plain.SetPolicy(twins[rand.N(2)]))
			check.Must(0, sharded.SetPolicy(twins[rand.N(2)]))
		}
	})
	return fmt.Sprintf("limiters: admitted %d, %d sharded and %d locked", onPlain.admitted, onSharded.admitted, onLocked.admitted)
}

// keys floods a table with new keys, so that it is always growing or being swept.
func keys(ctx context.Context, broken func(string, ...any)) string {
	const maxKeys = 100_000
	table, hot := check.Must(pawl.NewKeyed[string](twins[0], pawl.MaxKeys(maxKeys))), &witness{name: "a key", late: callers}
	table.Charge("debtor", perSecond*3600*24*30)
	hammer(ctx, func() {
		allowed := make([]bool, 3)
		table.AllowBatch([]string{strconv.FormatUint(rand.Uint64(), 36), "hot", "debtor"}, allowed)
		hot.saw(allowed[1], broken)
		hot.saw(table.Allow("hot"), broken)
		if allowed[2] || table.Len() > maxKeys {
			broken("a key in debt passed (%v), or the table has %d keys", allowed[2], table.Len())
		}
		if rand.N(200_000) == 0 {
			check.Must(0, table.SetPolicy(twins[rand.N(2)]))
		}
	})
	return fmt.Sprintf("keys: admitted %d for the hot key", hot.admitted)
}
