package limiter

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
)

// MaxParts is the most that a Joint has.
const MaxParts = line.MaxParts

// Part describes one limiter of a Joint. Cost and Exclusive are as in pawl.Part.
type Part struct {
	Limiter   Joinable
	Cost      int64
	Exclusive bool
	// Keyless is set for a [Limiter]. Hooks are those of the wrappers around it.
	Keyless bool
	Hooks   Hooks
}

// Joint charges several limiters at one instant, or none. It holds the state of each, decides, and stores them all back.
type Joint struct {
	// parts are in order of rank.
	parts []part
	// fastOrder has their indexes, those of keyed parts first. rekeys is set if a wrapper changes a part's key.
	fastOrder []uint8
	rekeys    bool
	// clock is that of the first part.
	clock *clock.Clock
	// metered is set if any part charges the request's own cost.
	metered bool
	// Observe tells the observers of all parts. It is nil if there is none.
	Observe func(context.Context, Request, Decision, error)
}

type part struct {
	Joinable
	partTerms
	// offset turns a time on the joint's clock into one on the part's.
	offset  time.Duration
	keyless bool
	hooks   Hooks
}

// partKeys has each part's key for one request.
type partKeys = [MaxParts]string

// Init makes a zero Joint that of 1 to MaxParts different limiters.
func (j *Joint) Init(parts []Part) {
	j.parts = make([]part, len(parts))
	for i, p := range parts {
		terms := partTerms{cost: p.Cost, shared: p.Keyless && !p.Exclusive, epoch: epochOf(p.Limiter.timeBase())}
		j.parts[i] = part{Joinable: p.Limiter, partTerms: terms, keyless: p.Keyless, hooks: p.Hooks}
		j.metered, j.rekeys = j.metered || p.Cost == 0, j.rekeys || p.Hooks.Key != nil
		if p.Hooks.Observe != nil {
			j.Observe = j.observeParts
		}
	}
	slices.SortFunc(j.parts, func(a, b part) int { return cmp.Compare(a.order(), b.order()) })
	j.clock = j.parts[0].timeBase()
	j.fastOrder = make([]uint8, 0, len(parts))
	for i := range j.parts {
		p, place := &j.parts[i], 0
		if p.keyless {
			place = i
		}
		p.offset = j.parts[0].epoch - p.epoch
		j.fastOrder = slices.Insert(j.fastOrder, place, uint8(i))
	}
}

func (j *Joint) mustBeMade() {
	if j.clock == nil {
		panic("pawl: the zero Joint is not usable: make one with pawl.Join")
	}
}

// Decide fills in d, which is zero.
func (j *Joint) Decide(ctx context.Context, r Request, d *Decision) {
	admitted := j.admitNow(r.Key, r.Tokens(), d)
	if !admitted {
		*d, _ = j.askAndTell(ctx, verbTake, r)
	} else if j.Observe != nil {
		j.Observe(ctx, r, *d, nil)
	}
}

// Reserve is Decide with a booking that can be cancelled.
func (j *Joint) Reserve(r Request) (Decision, *Booking) {
	j.mustBeMade()
	return j.askAndTell(context.Background(), verbReserve, r)
}

// Adjust charges a positive n, or refunds a negative one, at the parts that charge a request's own cost.
func (j *Joint) Adjust(key string, n int64) {
	j.mustBeMade()
	for _, p := range j.parts {
		if p.cost == 0 {
			p.Adjust(p.key(key), n)
		}
	}
}

// Try is as in [Gate].
func (j *Joint) Try(key string, cost int64) (d Decision) {
	admitted := j.admitNow(key, cost, &d)
	if admitted {
		return d
	}
	keys := j.keys(key)
	o := op{n: cost}
	if lines := j.lines(&keys); cost < 0 || !anyWaits(lines[:]) {
		j.do(&o, &keys, tokensAhead{})
	}
	return o.Decision
}

// Taker is as in [Gate].
func (j *Joint) Taker() func(string, int64) bool {
	j.mustBeMade()
	if j.rekeys {
		return nil
	}
	return func(key string, cost int64) bool { return j.admitNow(key, cost, new(Decision)) }
}

// Limits is as in [Gate].
func (j *Joint) Limits(key string) line.Limits {
	ls := &limits{parts: make([]line.Part, len(j.parts)), bound: make([]boundLimit, len(j.parts)), metered: j.metered}
	ls.states = make([]heldState, len(j.parts))
	var name []byte
	for i, p := range j.parts {
		partKey := p.key(key)
		limit := p.limit(partKey)
		ls.parts[i], ls.bound[i] = line.Part{Limit: limit, Cost: p.cost, Shared: p.shared}, boundLimit{limit, p.epoch}
		for _, number := range [...]int64{int64(p.order()), p.cost, int64(len(partKey))} {
			name = append(strconv.AppendInt(name, number, 10), ' ')
		}
		name = append(append(name, partKey...), limit.planName()...)
	}
	ls.name = string(name)
	return ls
}

// Layers fills in a layer for each part, and returns their number, or 0 if there is no room for all. It may run the user's code.
// fixed has a bit for each part whose cost is its own.
func (j *Joint) Layers(layers []Layer, key string, cost int64) (count int, fixed uint8) {
	j.mustBeMade()
	if len(layers) < len(j.parts) {
		return 0, 0
	}
	for i := range j.parts {
		p, l := &j.parts[i], &layers[i]
		l.Limiter, l.Key, l.Cost = p.Joinable, p.key(key), partCost(p.cost, cost)
		if p.cost != 0 {
			fixed |= 1 << i
		}
	}
	return len(j.parts), fixed
}

// key returns the part's key for a request's. It may run the user's code.
func (p *part) key(key string) string {
	if p.keyless {
		return ""
	}
	return p.hooks.KeyFor(key)
}

func (j *Joint) keys(key string) (keys partKeys) {
	for i := range j.parts {
		keys[i] = j.parts[i].key(key)
	}
	return keys
}

func (j *Joint) lines(keys *partKeys) (lines [MaxParts]*line.Line) {
	for i := range j.parts {
		lines[i] = j.parts[i].lineOf(keys[i])
	}
	return lines
}

func (j *Joint) observeParts(ctx context.Context, r Request, d Decision, err error) {
	for _, p := range j.parts {
		p.hooks.Tell(ctx, Request{Key: r.Key, Cost: cmp.Or(p.cost, r.Cost), MaxWait: r.MaxWait}, d, err)
	}
}

// askAndTell runs a take or a reservation without overtaking any part's line, and tells the observers.
func (j *Joint) askAndTell(ctx context.Context, v verb, r Request) (Decision, *Booking) {
	keys := j.keys(r.Key)
	lines := j.lines(&keys)
	o := op{verb: v, n: r.Tokens(), maxWait: r.MaxWait}
	var booking *Booking
	var slowest limitName
	if o.n < 0 || !anyWaits(lines[:]) {
		booking, slowest = j.do(&o, &keys, tokensAhead{})
	} else {
		o = askBehind(o, lines[:], func(o op, ahead tokensAhead) op {
			booking, slowest = j.do(&o, &keys, ahead)
			return o
		})
	}
	if !o.Allowed {
		tellCause(ctx, slowest, o.RetryAfter)
	}
	if j.Observe != nil {
		j.Observe(ctx, r, o.Decision, nil)
	}
	return o.Decision, booking
}

// do holds every part, runs o on all of them, and lets them go. It also returns the limit that needs the longest.
func (j *Joint) do(o *op, keys *partKeys, ahead tokensAhead) (*Booking, limitName) {
	held := make([]heldPart, len(j.parts), MaxParts)
	at := present
	if o.verb == verbPeek {
		at = outOfTurn
	}
	for i := range j.parts {
		held[i].heldState, held[i].partTerms = j.parts[i].hold(keys[i], at), j.parts[i].partTerms
	}
	i := decideTogether(o, held, ahead, j.metered)
	slowest := limitName{j.parts[i].Joinable, keys[i]}
	if o.verb != verbReserve || o.Delay == 0 {
		return nil, slowest
	}
	receipts, bookedKeys := make([]*receipt, len(held)), slices.Clone(keys[:len(held)])
	for i := range held {
		receipts[i] = held[i].op.receipt
	}
	return &Booking{undo: func() {
		for i, p := range j.parts {
			p.cancel(bookedKeys[i], receipts[i])
		}
	}}, slowest
}
