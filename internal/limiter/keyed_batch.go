package limiter

import (
	"fmt"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// AllowBatch sets allowed[i] to Allow(keys[i]), in order.
func (k *Keyed[K]) AllowBatch(keys []K, allowed []bool) {
	k.mustBeMade()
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
	searches [batchSize]keySearch[K]
	refs     [batchSize]keyRef[K]
}

// refusal was made on a clock reading that is older than the state, and so may be false.
type refusal struct {
	index int
	meter *atomic.Meter
	seen  atomic.State
}

func (k *Keyed[K]) allowBegun(b *batch[K], allowed []bool) {
	var storage [batchSize]refusal
	unconfirmed, now := storage[:0], k.clock.Now()
	names := b.names[:]
	// The keys are all but surely under one policy, so the time is converted once.
	first := b.refs[0].Policy()
	bucket := first.Bucket()
	ticks := bucket.Scale().At(now)
	for i, ref := range b.refs[:len(allowed)] {
		if ref.Found() && ref.Guest() == nil && ref.Policy() == first && first.Shape == policy.OneWord && !k.mayHoldBack() {
			seen := ref.Word().Load()
			next, ok := bucket.Take(uint64(seen), ticks, 1)
			allowed[i] = ok && ref.Word().CompareAndSwap(seen, atomic.State(next))
			if allowed[i] {
				continue
			}
			if !ok && !seen.Sealed() {
				unconfirmed = append(unconfirmed, refusal{i, &first.Meter, seen})
				continue
			}
		}
		k.confirm(unconfirmed, names, allowed) // First, or this request could take the token of an earlier one.
		unconfirmed = unconfirmed[:0]
		allowed[i] = k.takeNow(&names[i], nil, 1, nil) == admitted
	}
	k.confirm(unconfirmed, names, allowed)
}

// confirm asks again for each refusal that a new clock reading does not confirm.
func (k *Keyed[K]) confirm(unconfirmed []refusal, names []table.Name[K], allowed []bool) {
	if len(unconfirmed) == 0 {
		return
	}
	now := k.clock.Now()
	for _, r := range unconfirmed {
		if _, ok := r.meter.Take(r.seen, now, 1); ok {
			allowed[r.index] = k.takeNow(&names[r.index], nil, 1, nil) == admitted
		}
	}
}
