package pawl

import (
	"fmt"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/table"
)

// AllowBatch sets allowed[i] to Allow(keys[i]), in order. On a table too large for the cache it is several times faster,
// as it fetches many keys at once and shares a clock reading among them.
//
// It panics, having taken nothing, if the slices differ in length.
func (k *Keyed[K]) AllowBatch(keys []K, allowed []bool) {
	if len(keys) != len(allowed) {
		panic(fmt.Sprintf("pawl: AllowBatch has %d keys and room for %d answers, want the same number", len(keys), len(allowed)))
	}
	var searches table.Searches[K, *kernel]
	for len(keys) > 0 {
		n := min(len(keys), table.Batch)
		k.table.Begin(keys[:n], &searches)
		k.allowBegun(&searches, allowed[:n])
		keys, allowed = keys[n:], allowed[n:]
	}
}

// doubt is a refusal on a clock reading that is older than the state.
type doubt struct {
	index int
	meter *atomic.Meter
	seen  atomic.State
}

func (k *Keyed[K]) allowBegun(searches *table.Searches[K, *kernel], allowed []bool) {
	var storage [table.Batch]doubt
	doubts, now := storage[:0], k.clock.Now()
	names := searches.Names[:]
	for i := range allowed {
		ref := searches.Finish(i)
		if regime := ref.Regime(); ref.Found() && regime.shape == shapeWord && !k.mayHoldBack() {
			seen := ref.Word().Load()
			next, ok := regime.meter.Take(seen, now, 1)
			if allowed[i] = ok && ref.Word().CompareAndSwap(seen, next); allowed[i] {
				continue
			}
			if !ok && !seen.Sealed() {
				doubts = append(doubts, doubt{i, &regime.meter, seen})
				continue
			}
		}
		k.settle(doubts, names, allowed) // First, or this request could take the token of an earlier one.
		doubts = doubts[:0]
		allowed[i] = k.takeNow(&names[i], 1, nil) == admitted
	}
	k.settle(doubts, names, allowed)
}

// settle asks again for each refusal that a new clock reading does not confirm.
func (k *Keyed[K]) settle(doubts []doubt, names []table.Name[K], allowed []bool) {
	if len(doubts) == 0 {
		return
	}
	now := k.clock.Now()
	for _, d := range doubts {
		if _, ok := d.meter.Take(d.seen, now, 1); ok {
			allowed[d.index] = k.takeNow(&names[d.index], 1, nil) == admitted
		}
	}
}
