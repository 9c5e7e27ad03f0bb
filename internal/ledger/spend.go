package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// Spend charges an account and the shared capacity, or neither.
func (b *Book) Spend(name string, cost int64) limiter.Decision {
	h := b.hold(name, usualRoom)
	defer h.release()
	d, sharedUse, now := h.judge(cost, 0, true)
	if d.Allowed {
		h.debit(now, cost)
	}
	h.describe(&d, sharedUse, now)
	return d
}

// judge decides on a cost. If it is admitted and takes is set, it takes it from the shared capacity. It returns that one's state, and the time.
// others is what the same request takes from it for other accounts.
func (h *held) judge(cost, others int64, takes bool) (d limiter.Decision, sharedUse atomic.State, now time.Duration) {
	b, own := h.book, h.own()
	for {
		sharedUse, now = b.sharedUse.Load(), b.clock.Now()
		at := atomic.Never
		if cost > 0 {
			at = max(own.allowance.earliest(h.used, cost-h.spendable()), b.shared.earliest(sharedUse, sum(sum(cost, others), own.Headroom)))
		}
		switch {
		case at == atomic.Never:
			return limiter.Decision{Never: true}, sharedUse, now
		case h.word == nil:
			return limiter.Decision{Full: true, RetryAfter: table.FullRetry}, sharedUse, now
		case at > now:
			return limiter.Decision{RetryAfter: at - now}, sharedUse, now
		case !takes:
			return limiter.Decision{Allowed: true}, sharedUse, now
		}
		if next := b.shared.charge(sharedUse, now, cost); next == sharedUse || b.sharedUse.CompareAndSwap(sharedUse, next) {
			return limiter.Decision{Allowed: true}, next, now
		}
	}
}

// debit takes a cost from the allowance, then from the credit, and returns the credit's share.
// Any rest is a debt of the allowance, or of the credit in a tier that has none.
func (h *held) debit(now time.Duration, cost int64) (credit int64) {
	own := h.own().allowance
	credit = cost - min(cost, own.remaining(h.used, now))
	if own.meter != nil {
		credit = min(credit, h.spendable())
	}
	h.used, h.credit = own.charge(h.used, now, cost-credit), max(h.credit-min(credit, 2*MaxCredit), -MaxCredit)
	if credit > 0 && h.credit == 0 {
		h.book.accounts.ScheduleSweep()
	}
	return credit
}

func (h *held) describe(d *limiter.Decision, sharedUse atomic.State, now time.Duration) {
	shared, own, headroom := h.book.shared, h.own().allowance, h.own().Headroom
	d.Limit = min(sum(own.limit, h.spendable()), shared.limit-headroom)
	if h.word == nil {
		return
	}
	d.Remaining = min(sum(own.remaining(h.used, now), h.spendable()), max(shared.remaining(sharedUse, now)-headroom, 0))
	if fullAt := own.earliest(h.used, own.limit); fullAt != atomic.Never {
		d.ResetAfter = max(fullAt-now, 0)
	}
}

// Layer is an account as a layer of a request. Its key, cost and decision are in the limiter.Layer of the same index.
type Layer struct {
	// Book is nil for a layer that somebody else decides.
	Book *Book
	// credit is the share of the cost that the credit has paid.
	credit int64
}

// The places in a limiter.Receipt's Marks.
const (
	// accountMark has 0 if the account has no allowance to give back.
	accountMark = iota
	sharedMark
	sharedReturnedMark
)

// SpendAll reports whether all the accounts admit their layers, and then charges them if charge is set.
func SpendAll(layers []limiter.Layer, accounts []Layer, charge bool) bool {
	order := make([]int, 0, limiter.MaxParts)
	for i := range layers {
		if accounts[i].Book != nil {
			order = append(order, i)
		}
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(accounts[a].Book.rank, accounts[b].Book.rank), cmp.Compare(layers[a].Key, layers[b].Key))
	})
	var all [limiter.MaxParts]held
	holdAll(&all, layers, accounts, order)
	admitted := true
	for _, i := range order {
		var others int64
		for _, j := range order {
			if j != i && accounts[j].Book == accounts[i].Book {
				others = sum(others, layers[j].Cost)
			}
		}
		d, sharedUse, now := all[i].judge(layers[i].Cost, others, false)
		all[i].describe(&d, sharedUse, now)
		layers[i].Decision, admitted = d, admitted && d.Allowed
	}
	if admitted && charge {
		admitted = chargeAll(&all, layers, accounts, order)
	}
	for _, i := range order {
		all[i].release()
	}
	return admitted
}

// chargeAll charges accounts that have admitted their layers. The shared capacities are not held, so one may have been spent since.
// Those before it then get their tokens back.
func chargeAll(all *[limiter.MaxParts]held, layers []limiter.Layer, accounts []Layer, order []int) bool {
	for n, i := range order {
		h, l := &all[i], &layers[i]
		l.Receipt.Marks[sharedReturnedMark] = h.book.sharedReturned.Load()
		d, sharedUse, now := h.judge(l.Cost, 0, true)
		l.Receipt.At, l.Receipt.Marks[sharedMark] = now, uint64(sharedUse)
		if !d.Allowed {
			h.describe(&d, sharedUse, now)
			l.Decision = d
			for _, j := range order[:n] {
				all[j].book.giveBackShared(&layers[j], layers[j].Cost)
			}
			return false
		}
	}
	for _, i := range order {
		h, l := &all[i], &layers[i]
		accounts[i].credit, h.ticketed = h.debit(l.Receipt.At, l.Cost), true
		l.Receipt.Returns = limiter.Returns{Series: uint64(h.voids), Total: h.returned}
		if h.own().allowance.meter != nil {
			l.Receipt.Marks[accountMark] = uint64(h.used)
		}
		l.Decision = limiter.Decision{Allowed: true}
		h.describe(&l.Decision, atomic.State(l.Receipt.Marks[sharedMark]), l.Receipt.At)
	}
	return true
}

// holdAll holds the accounts in order. A second one of the same book is only tried, for the reason that limiter.holding.holdAll gives.
func holdAll(all *[limiter.MaxParts]held, layers []limiter.Layer, accounts []Layer, order []int) {
	var full [limiter.MaxParts]bool
	for n, added := 0, 0; n < len(order); n++ {
		i := order[n]
		b, key := accounts[i].Book, layers[i].Key
		if n == 0 || b != accounts[order[n-1]].Book {
			all[i] = b.hold(key, usualRoom)
			continue
		}
		if full[i] {
			continue
		}
		h, ok := b.tryHold(new(b.accounts.Name(key)))
		if ok {
			all[i] = h
			continue
		}
		for _, j := range order[:n] {
			all[j].release()
		}
		h = b.hold(key, usualRoom)
		h.release()
		if h.isNew {
			added++
		}
		full[i], all[i] = h.word == nil || h.isNew && added > limiter.MostAdded*len(order), held{account: new(account), tierSet: h.tierSet}
		n = -1
	}
}

// Settle corrects the cost of an account's layer. A refund goes first to the credit, which paid last.
func (a Layer) Settle(l *limiter.Layer, actual int64) error {
	b, n := a.Book, l.Cost-actual
	if n <= 0 {
		return b.Charge(l.Key, -n)
	}
	b.giveBackShared(l, n)
	return b.change(l.Key, func(h *held) error {
		credit, own := min(n, a.credit), bucket{meter: h.tiers[h.meteredTier].meter}
		h.credit = min(h.credit+credit, MaxCredit)
		if then := l.Receipt.Returns; uint64(h.voids) == then.Series && n > credit && l.Receipt.Marks[accountMark] != 0 {
			h.keepCounts(own.meter)
			take := tick.Take{At: l.Receipt.At, Cost: l.Cost - a.credit, Returned: h.returned - then.Total}
			used, given := own.giveBack(h.used, l.Receipt.Marks[accountMark], b.clock.Now(), take, n-credit)
			h.used, h.returned = used, h.returned+uint64(given)
		}
		return nil
	})
}

func (b *Book) giveBackShared(l *limiter.Layer, n int64) {
	if b.shared.meter == nil {
		return
	}
	b.returning.Lock()
	defer b.returning.Unlock()
	take := tick.Take{At: l.Receipt.At, Cost: l.Cost, Returned: b.sharedReturned.Load() - l.Receipt.Marks[sharedReturnedMark]}
	var given int64
	b.changeShared(func(s atomic.State) (next atomic.State) {
		next, given = b.shared.giveBack(s, l.Receipt.Marks[sharedMark], b.clock.Now(), take, n)
		return next
	})
	b.sharedReturned.Add(uint64(given))
}
