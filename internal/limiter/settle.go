package limiter

import (
	"sync/atomic"
	"time"

	pawlatomic "github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file refunds a layer whose true cost was lower than its estimate.
//
// A refund must leave the limit as spent as if the true cost had been taken in the first place, or more. tick.Bucket.GiveBack works
// that out from the state that the take left, and from what other tickets have given back since. So each limit counts those tokens.

// Receipt is what a refund must know of a take.
type Receipt struct {
	Policy  *policy.Compiled
	At      time.Duration
	Marks   multiword.Marks
	Returns Returns
}

// Returns counts the tokens that a limit's tickets have given back.
type Returns struct {
	// Series changes when the count begins anew. An odd one has begun with a reset or a change of policy, which voids earlier tickets.
	Series, Total uint64
}

// Since returns the tokens that have come back since an earlier count. ok is false if the tickets of that time are void.
func (r Returns) Since(then Returns) (tokens uint64, ok bool) {
	if r.Series == then.Series {
		return r.Total - then.Total, true
	}
	return r.Total, r.Series%2 == 0
}

// giveBack refunds up to n tokens of the take, which had the given cost, and returns how many.
// Another policy cannot tell which tokens have been regained, and so refunds none.
func (r *Receipt) giveBack(s *policy.State, returns Returns, now time.Duration, cost, n int64) int64 {
	returned, ok := returns.Since(r.Returns)
	if !ok || s.Policy != r.Policy {
		return 0
	}
	return s.GiveBack(r.Marks, now, tick.Take{At: r.At, Cost: cost, Returned: returned}, n)
}

// Settle corrects the cost of a layer that has been charged.
func (l *Layer) Settle(actual int64) {
	switch {
	case l.Receipt.Policy.Shape == policy.Stateless:
	case actual > l.Cost:
		l.Limiter.Adjust(l.Key, actual-l.Cost)
	case actual < l.Cost:
		l.Limiter.giveBackTo(l.Key, l.Receipt, l.Cost, l.Cost-actual)
	}
}

// keyReturns has the Returns of keys in a table of their own, so that only keys with a refund pay for them.
// Its locks come after all others.
type keyReturns[K comparable] struct {
	// wanted is set by the first ticket, and table by the first count.
	wanted atomic.Bool
	table  atomic.Pointer[table.Table[K, returnsPolicy]]
	// validFrom is the time of the earliest take that can be refunded, if its key had no count then.
	// It rises when the table has no room to void the tickets of one key.
	validFrom atomic.Int64
}

var lastSeries atomic.Uint64

// The extra words of a key's Returns.
const (
	seriesWord = iota
	totalWord
	// untilWord is when the key would have been fresh without its refunds. After that, no earlier ticket has anything to give back.
	untilWord
	returnsWords
)

// returnsPolicy is the table.Policy of keyReturns.
type returnsPolicy struct{}

func (returnsPolicy) Width() int { return returnsWords }

func (returnsPolicy) Fresh(words []uint64, _ time.Duration) pawlatomic.State {
	words[seriesWord], words[totalWord], words[untilWord] = lastSeries.Add(2), 0, 0
	return 0
}

func (returnsPolicy) FreshAt(_ pawlatomic.State, words []uint64) time.Duration {
	return time.Duration(words[untilWord])
}

func (returnsPolicy) Forgotten([]uint64) {}

func (rs *keyReturns[K]) of(name *table.Name[K]) (r Returns) {
	rs.visit(name, false, func(words []uint64) { r = Returns{words[seriesWord], words[totalWord]} })
	return r
}

// visit calls use with the words of a key's count, and reports whether it did. With add, it makes the count if there is room.
func (rs *keyReturns[K]) visit(name *table.Name[K], add bool, use func(words []uint64)) bool {
	counts := rs.table.Load()
	if ref := counts.Find(name); ref.Found() {
		if _, held := latch.Try(ref.Word()); held {
			use(ref.Extra())
			ref.Word().Store(0)
			return true
		}
	} else if !add {
		return false
	}
	entry := counts.Lock(name)
	defer entry.Unlock()
	held := entry.Live()
	if held {
		latch.Hold(entry.Word())
	} else if add {
		_, held = entry.Insert(0)
	}
	if held {
		use(entry.Extra())
		entry.Word().Store(0)
	}
	return held
}

// changeReturns calls use with the words of the count of a key, whose state s the caller holds, and keeps them as long as s lasts.
// It reports false if the table is full, which then makes no refund.
func (k *Keyed[K]) changeReturns(name *table.Name[K], s *policy.State, use func(words []uint64)) bool {
	rs, freshAt := &k.returns, s.Policy.FreshAt(s.Word, s.Extra)
	if rs.table.Load() == nil {
		rs.table.CompareAndSwap(nil, table.New[K](returnsPolicy{}, k.tableConfig()))
	}
	return rs.visit(name, true, func(words []uint64) {
		words[untilWord] = max(words[untilWord], uint64(freshAt))
		use(words)
	})
}

// voidTickets ends the refunds of a key whose state s is about to be reset or converted.
func (k *Keyed[K]) voidTickets(name *table.Name[K], s policy.State) {
	rs := &k.returns
	if !rs.wanted.Load() || k.changeReturns(name, &s, func(words []uint64) { words[seriesWord], words[totalWord] = lastSeries.Add(2)+1, 0 }) {
		return
	}
	for seen, now := rs.validFrom.Load(), int64(k.clock.Now()); seen <= now && !rs.validFrom.CompareAndSwap(seen, now+1); {
		seen = rs.validFrom.Load()
	}
}

// settle refunds up to n tokens of a take to a key that the caller holds, and releases it.
func (k *Keyed[K]) settle(name *table.Name[K], h heldState, r Receipt, cost, n int64) {
	if h.word != nil && h.newKey == nil {
		k.changeReturns(name, &h.state, func(words []uint64) {
			if words[seriesWord] != r.Returns.Series && int64(r.At) < k.returns.validFrom.Load() {
				return
			}
			words[totalWord] += uint64(r.giveBack(&h.state, Returns{words[seriesWord], words[totalWord]}, k.clock.Now(), cost, n))
		})
	}
	h.release(false)
	k.afterRefund(name)
}
