package limiter

import (
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file is what a line sees of local limits.

// limit is one state, as a line.Limit.
type limit struct {
	store Store
	key   table.ID
	terms Terms
}

func (l *limit) Hub() *line.Hub { return l.store.hub() }

func (l *limit) Line() *line.Line { return l.store.lineOf(l.key) }

func (l *limit) SetLine(waiting *line.Line) { l.store.setLine(l.key, waiting) }

func (l *limit) Refill(tokens int64) time.Duration { return l.store.Policy().Rules.RefillTime(tokens) }

func (l *limit) Paused() bool { return l.store.paused(l.key) }

func (l *limit) ID() line.LimitID { return l.store.limitID(l.key) }

// limits is the local limits of one key's requests, as a line.Limits. Its slices share their indexes.
type limits struct {
	parts []line.Part
	each  []limit
	name  string
	// ticketed is set if a permit comes with the receipts of its layers.
	ticketed bool
}

func oneLimit(s Store, key table.ID) *limits {
	one := &struct { // One allocation holds them all.
		limits
		part  [1]line.Part
		limit [1]limit
	}{limit: [1]limit{{store: s, key: key}}}
	one.part[0].Limit = &one.limit[0]
	one.limits = limits{parts: one.part[:], each: one.limit[:]}
	return &one.limits
}

// LimitsOf returns what a request of some layers must wait for. Those that have the given cost, and are not Fixed, get that of each request.
func LimitsOf(layers []Layer, cost int64) line.Limits { return limitsOf(layers, cost, false) }

func limitsOf(layers []Layer, cost int64, ticketed bool) *limits {
	layers = slices.Clone(layers)
	slices.SortFunc(layers, func(a, b Layer) int { return compareLimits(&a, &b) })
	ls := &limits{parts: make([]line.Part, len(layers)), each: make([]limit, len(layers)), ticketed: ticketed}
	name := make([]byte, 0, 256)
	for i := range layers {
		l := &layers[i]
		if l.Cost != cost {
			l.Terms |= Fixed
		}
		ls.each[i] = limit{l.Store, l.Key, l.Terms}
		ls.parts[i] = line.Part{Limit: &ls.each[i], Cost: l.FixedCost(), Shared: l.Terms&Shared != 0}
		name = l.AppendName(name, l.FixedCost())
	}
	ls.name = string(name) + ls.receiptMark()
	return ls
}

// AppendName appends what is equal for two layers only if they are one limit, asked for in the same way. fixed is a cost, or 0.
func (l *Layer) AppendName(name []byte, fixed int64) []byte {
	plan := l.Store.planName()
	for _, number := range [...]int64{int64(l.Store.order()), fixed, l.spareAsked(), int64(len(plan))} {
		name = binary.AppendVarint(name, number)
	}
	return append(l.Key.Append(name), plan...)
}

// spareAsked is spare as far as the request decides it, and not the limit.
func (l *Layer) spareAsked() int64 { return min(l.spare(), 0) }

// receiptMark keeps waiters who need a receipt out of the groups of those who do not.
func (ls *limits) receiptMark() string {
	if ls.ticketed {
		return "+"
	}
	return ""
}

// PartCost returns what a request costs at a limit with the given fixed cost, or 0 for none. A negative cost is refused everywhere.
func PartCost(fixed, cost int64) int64 {
	if fixed != 0 && cost > 0 {
		return fixed
	}
	return cost
}

func (ls *limits) Parts() []line.Part { return ls.parts }

func (ls *limits) Name() string { return ls.name }

func (ls *limits) Plan() string { return string(ls.each[0].store.planName()) + ls.receiptMark() }

// attempt is the memory of a line's transaction. It is not on the stack, which every goroutine that waits would then have to grow.
type attempt struct {
	transaction
}

var attempts = sync.Pool{New: func() any { return new(attempt) }}

// begin returns the transaction for a request of the given cost. Call recycle when done with it.
func (ls *limits) begin(cost int64) *attempt {
	t := attempts.Get().(*attempt)
	layers := slices.Grow(t.layers, len(ls.each))[:len(ls.each)]
	for i, l := range ls.each {
		layers[i].Store, layers[i].Key, layers[i].Cost, layers[i].Terms = l.store, l.key, PartCost(ls.parts[i].Cost, cost), l.terms
	}
	t.transaction = begin(layers, t.cells)
	return t
}

func (t *attempt) recycle() {
	clear(t.layers)
	clear(t.cells)
	t.layers = t.layers[:0]
	attempts.Put(t)
}

// Take dates the permit at the time when it fell due, and so is not [transaction.decide], which decides in the present.
func (ls *limits) Take(a line.Attempt) (got line.Outcome) {
	t := ls.begin(a.Cost)
	defer t.recycle()
	verb := Take
	if a.Until == 0 {
		verb = Look
	}
	t.hold(verb, nil)
	t.enter(a.From)
	got.Cost, got.At = a.Cost, a.From
	if c := &t.cells[0]; a.Partial && a.Skip&1 == 0 {
		got.Cost = c.held.Portion(max(c.op.now, c.op.pausedUntil), a.Cost)
		c.op.n = got.Cost
	}
	noRoom := false
	for i := range t.cells {
		c := &t.cells[i]
		if a.Skip>>c.layer&1 != 0 {
			continue
		}
		ready := c.op.earliest(&c.held.State)
		if ready != tick.Never {
			ready = min(tick.Add(ready, a.From-c.op.now), tick.Never-1) // Even the longest pause can be lifted.
		}
		if c.held.full && !c.held.admitWhenFull {
			ready, noRoom = max(ready, a.From+table.FullRetry), true
		}
		a.Ready[c.layer], got.At = ready, max(got.At, ready)
	}
	never := got.At == tick.Never
	allowed := !never && !noRoom && got.At <= a.Until
	for i := range t.cells {
		c := &t.cells[i]
		at := c.op.now + (min(got.At, max(a.From, a.Until)) - a.From)
		if allowed && a.Skip>>c.layer&1 == 0 {
			// Book from a nanosecond earlier, as for a reservation. A plain take would round each interval up, and lose some of the rate.
			t.take(c, at-1, at, a.Books && got.At > a.From)
		}
		c.op.now, c.op.Decision = at, Decision{Allowed: allowed, Never: never, Full: c.held.full && allowed}
		if a.Describe {
			c.op.describe(&c.held.State)
		}
	}
	t.end(allowed, ls.ticketed)
	if allowed && ls.ticketed {
		got.Receipt = receiptsOf(t.layers, a.Skip)
	}
	Fold(t.layers, &got.Decision)
	if noRoom && !never {
		got.Full, got.RetryAfter = true, table.FullRetry
	}
	return got
}

func (ls *limits) Forecast(call *line.Call, maxWait time.Duration, ahead []int64) (d Decision, _ error) {
	cost := call.Cost
	if first := &ls.each[0]; call.Partial {
		cost = portion(first.store, first.key, cost)
	}
	t := ls.begin(cost)
	defer t.recycle()
	for i := range t.cells {
		t.cells[i].op.ahead = ahead[t.cells[i].layer]
		t.layers[i].Terms &^= Shared // A line books nothing.
	}
	a, why := t.decide(&Question{Verb: Look, MaxWait: maxWait})
	Fold(t.layers, &d)
	d.Delay = a.Delay
	switch {
	case d.Allowed || d.Never || d.Full:
	case why == tooLate:
		return d, line.ErrLate
	case why == queueFull:
		return d, line.ErrQueueFull
	default: // It is too far ahead to book, which a line does not do.
		d.Allowed = true
	}
	return d, nil
}

// portion is policy.State.Portion of a key, in the present.
func portion(s Store, key table.ID, n int64) int64 {
	h := s.hold(key, 0, present)
	defer h.release()
	now := s.timeBase().Now()
	h.enter(now)
	return h.Portion(now, n)
}
