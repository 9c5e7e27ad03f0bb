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
	var b batch[K]
	for len(keys) > 0 {
		n := min(len(keys), batchSize)
		// Each step is done for all the keys before the next, so that their misses to memory overlap.
		for i, key := range keys[:n] {
			k.table.SetName(&b.names[i], key)
		}
		k.table.BeginAll(b.names[:n], b.searches[:])
		for i, search := range b.searches[:n] {
			b.refs[i] = search.Finish(&b.names[i])
		}
		k.allowBegun(&b, allowed[:n])
		keys, allowed = keys[n:], allowed[n:]
	}
}

// batchSize is enough keys to keep the memory system busy, and few enough to stay in the nearest cache.
const batchSize = 64

type batch[K comparable] struct {
	names    [batchSize]table.Name[K]
	searches [batchSize]table.Search[K, *kernel]
	refs     [batchSize]table.Ref[K, *kernel]
}

// doubt is a refusal on a clock reading that is older than the state.
type doubt struct {
	index int
	meter *atomic.Meter
	seen  atomic.State
}

func (k *Keyed[K]) allowBegun(b *batch[K], allowed []bool) {
	var storage [batchSize]doubt
	doubts, now := storage[:0], k.clock.Now()
	names := b.names[:]
	// The keys are all but surely under one policy, so the time is converted once.
	first := b.refs[0].Regime()
	bucket := first.bucket()
	ticks := bucket.Scale().At(now)
	for i, ref := range b.refs[:len(allowed)] {
		if ref.Found() && ref.Regime() == first && first.shape == shapeWord && !k.mayHoldBack() {
			seen := ref.Word().Load()
			next, ok := bucket.Take(uint64(seen), ticks, 1)
			if allowed[i] = ok && ref.Word().CompareAndSwap(seen, atomic.State(next)); allowed[i] {
				continue
			}
			if !ok && !seen.Sealed() {
				doubts = append(doubts, doubt{i, &first.meter, seen})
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
