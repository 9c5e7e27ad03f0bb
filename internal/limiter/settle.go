package limiter

import (
	"sync/atomic"
	"time"

	pawlatomic "github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file refunds a layer whose true cost was lower than its estimate.
//
// A refund must leave the limit as spent as if the true cost had been taken in the first place, or more. tick.Bucket.GiveBack works
// that out from the state that the take left, and from what other tickets have given back since. So each limit counts those tokens.

// Returns counts the tokens that a limit's tickets have given back.
type Returns struct {
	// Series changes when the count begins anew. An odd one has begun with the loss of a state, as by a reset, which voids earlier tickets.
	Series uint32
	Total  uint64
}

// A booking is placed where the tokens of earlier takes will have been regained. To refund those would give them out twice,
// so each limit also remembers when its latest booking is due. That is recorded before the booking can be seen.

// Since returns the tokens that have come back since an earlier count. ok is false if the tickets of that time are void.
func (r Returns) Since(then Returns) (tokens uint64, ok bool) {
	if r.Series == then.Series {
		return r.Total - then.Total, true
	}
	return r.Total, r.Series%2 == 0
}

// Settle corrects the cost of a layer that has been charged. Only an account that finds no room gives an error.
func (l *Layer) Settle(actual int64) error {
	switch {
	case actual > l.Cost:
		return l.Store.Adjust(l.Key, actual-l.Cost)
	case actual == l.Cost || l.policy.Shape == policy.Stateless:
		return nil
	}
	return l.Store.giveBack(*l, l.Cost-actual)
}

// SettleAtItsTime is Settle for a take at a time of the caller's, and acts as of that time.
// It refunds nothing once the state has moved on, as it cannot tell which tokens have been regained since.
func (l *Layer) SettleAtItsTime(actual int64) {
	o := op{verb: verbCharge, n: actual - l.Cost, hasTime: true, now: l.at}
	if o.n == 0 || l.policy.Shape == policy.Stateless {
		return
	}
	if o.n < 0 {
		o.verb, o.n = verbRefund, -o.n
	}
	h := l.Store.hold(l.Key, o.access(tick.Max), l.at)
	defer h.release()
	h.enter(l.at)
	marks := l.marks
	h.Mark(&marks)
	if o.verb == verbCharge || h.Policy == l.policy && marks == l.marks {
		o.runOnHeld(&h)
	}
}

// giveBackTo refunds up to n tokens of the layer's take to a state whose count is returns, and returns how many.
// A state that SetPolicy has converted cannot tell which tokens have been regained, and so gets none.
func (l *Layer) giveBackTo(s *policy.State, returns Returns, now, bookedUntil time.Duration, n int64) int64 {
	returned, ok := returns.Since(Returns{l.series, l.returned})
	if !ok || s.Policy != l.policy {
		return 0
	}
	return s.GiveBack(l.marks, now, tick.Take{At: l.at, Cost: l.Cost, Returned: returned, BookedUntil: bookedUntil}, n)
}

// keyReturns has the Returns of keys in a table of their own, so that only keys with a refund pay for them.
// Its locks come after all others.
type keyReturns[K comparable] struct {
	// wanted is set by the first ticket, and table by the first count.
	wanted atomic.Bool
	table  atomic.Pointer[table.Table[K, returnsPolicy, *guest]]
	// validFrom is the time of the earliest take that can be refunded, if its key had no count then.
	// It rises when the table has no room to void the tickets of one key.
	validFrom atomic.Int64
}

var lastSeries atomic.Uint32

// The extra words of a key's Returns.
const (
	seriesWord = iota
	totalWord
	bookedWord
	// untilWord is when the key would have been fresh without its refunds. After that, no earlier ticket has anything to give back.
	untilWord
	returnsWords
)

// returnsPolicy is the table.Policy of keyReturns.
type returnsPolicy struct{}

func (returnsPolicy) Width() int { return returnsWords }

func (returnsPolicy) Fresh(words []uint64, _ time.Duration) pawlatomic.State {
	clear(words)
	words[seriesWord] = uint64(lastSeries.Add(2))
	return 0
}

func (returnsPolicy) FreshAt(_ pawlatomic.State, words []uint64) time.Duration {
	return time.Duration(words[untilWord])
}

// areZero reports whether of would do nothing but return zero.
func (rs *keyReturns[K]) areZero() bool { return rs.wanted.Load() && rs.table.Load() == nil }

// of returns the count of a key, for a ticket.
func (rs *keyReturns[K]) of(name *table.Name[K]) (r Returns) {
	if !rs.wanted.Load() {
		rs.wanted.Store(true)
	}
	if counts := rs.table.Load(); counts != nil && counts.Len() > 0 {
		rs.visit(name, false, func(words []uint64) { r = returnsIn(words) })
	}
	return r
}

func returnsIn(words []uint64) Returns { return Returns{uint32(words[seriesWord]), words[totalWord]} }

// visit calls use with the words of a key's count, and reports whether it did. With add, it makes the count if there is room.
func (rs *keyReturns[K]) visit(name *table.Name[K], add bool, use func(words []uint64)) bool {
	counts := rs.table.Load()
	if ref := counts.Find(name); ref.Found() {
		if _, held := latch.Try(ref.Word()); held {
			use(ref.Extra())
			latch.Release(ref.Word(), 0)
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
		_, held = entry.Insert(nil, 0)
	}
	if held {
		use(entry.Extra())
		entry.Word().Store(0)
	}
	return held
}

// changeReturns calls use with the words of the count of a key that the caller holds, and keeps them until the given time.
// It reports false if the table is full, which then makes no refund.
func (k *Keyed[K]) changeReturns(name *table.Name[K], until time.Duration, use func(words []uint64)) bool {
	rs := &k.returns
	if rs.table.Load() == nil {
		rs.table.CompareAndSwap(nil, table.New[K, *guest](returnsPolicy{}, k.tableConfig()))
	}
	return rs.visit(name, true, func(words []uint64) {
		words[untilWord] = max(words[untilWord], uint64(until))
		use(words)
	})
}

// voidTickets ends the refunds of a key that the caller holds, as it loses a state. Its states are in use until the given time.
func (k *Keyed[K]) voidTickets(name *table.Name[K], until time.Duration) {
	k.restrictRefunds(name, until, func(words []uint64) { words[seriesWord], words[totalWord] = uint64(lastSeries.Add(2)+1), 0 })
}

// noteBooking records that a key is about to have one, which is due at the given time. For 0, it forgets them all.
func (k *Keyed[K]) noteBooking(name *table.Name[K], due time.Duration) {
	k.restrictRefunds(name, due, func(words []uint64) {
		words[bookedWord] = max(words[bookedWord], uint64(due))
		if due == 0 {
			words[bookedWord] = 0
		}
	})
}

// restrictRefunds is changeReturns if there may be tickets. Without room, it ends the refunds of all that have been given.
func (k *Keyed[K]) restrictRefunds(name *table.Name[K], until time.Duration, restrict func(words []uint64)) {
	rs := &k.returns
	if !rs.wanted.Load() || k.changeReturns(name, until, restrict) {
		return
	}
	for seen, now := rs.validFrom.Load(), int64(k.clock.Now()); seen <= now && !rs.validFrom.CompareAndSwap(seen, now+1); {
		seen = rs.validFrom.Load()
	}
}

// settle refunds up to n tokens of a layer's take to a key that the caller holds, and releases it.
func (k *Keyed[K]) settle(name *table.Name[K], h *held, l *Layer, n int64) {
	now := k.clock.Now()
	h.enter(now)
	if h.word != nil && !h.private && n > 0 {
		k.refund(name, &h.State, h.usedUntil(), now, l, n)
	}
	h.release()
	k.afterRefund(name)
}

// settleWord is settle for the commonest key, which it holds itself: one word, under the policy of the take. It reports false for any other.
func (k *Keyed[K]) settleWord(name *table.Name[K], named *policy.Compiled, l *Layer, n int64) bool {
	ref := k.table.Find(name)
	if !ref.Found() || l.policy.Shape != policy.OneWord || soleUnder(ref, named) != l.policy {
		return false
	}
	word, ok := latch.Try(ref.Word())
	if ok {
		early, late := k.clock.Bounds() // The later the time, the less comes back.
		s := policy.State{Policy: l.policy, Word: word}
		k.refund(name, &s, s.FreshAt(), refusesUntil(early, late), l, n)
		ref.Word().Store(s.Word)
		k.afterRefund(name)
	}
	return ok
}

// refund gives tokens back to a state of a key that the caller holds, and counts them. The key is in use until the given time.
func (k *Keyed[K]) refund(name *table.Name[K], s *policy.State, until, now time.Duration, l *Layer, n int64) {
	k.changeReturns(name, until, func(words []uint64) {
		if returns := returnsIn(words); returns.Series == l.series || int64(l.at) >= k.returns.validFrom.Load() {
			words[totalWord] += uint64(l.giveBackTo(s, returns, now, time.Duration(words[bookedWord]), n))
		}
	})
}
