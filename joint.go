package pawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/line"
)

const (
	maxParts = line.MaxParts
	// sharedReach is how long a booking may keep a shared part from its other users.
	sharedReach = 2 * time.Millisecond
)

// Part is one limiter of a [Joint].
type Part struct {
	// Gate is a *[Limiter], or a [KeyedGate], which is asked for the request's Key. Either may be inside a [Wrap],
	// whose observer is told the joint's decisions.
	Gate Gate
	// Cost is what every request costs here, such as 1 on a limit of requests. 0 means the request's own Cost.
	Cost int64
	// Exclusive says that a *Limiter is asked only together with the other parts, as the requests and tokens of one API are.
	//
	// A permit is charged to every part at the time it acts, and later requests line up behind it. So that one throttled
	// user cannot stop a global limiter, a permit is booked at most 2 ms after a part could give it, unless that part is
	// Exclusive or keyed. Beyond that it is refused with RetryAfter. [Wait] and queues book nothing, and need no such bound.
	Exclusive bool
}

// Joint is a [Gate] over separate limiters: a request passes all of them at one instant, or is charged to none.
// The limiters may be used directly, and in other joints, at the same time.
//
// A Joint holds its parts while it decides, so a direct call on one of them can wait for that long.
//
// In its decisions, Limit and Remaining are the least among the parts that charge the request's Cost, or among all
// if there are none. Remaining is 0 while any part cannot afford a request.
type Joint struct {
	// parts are in order of rank, the order in which every Joint holds them.
	parts []part
	// fastOrder has their indexes, those of keyed parts first. rekeys is set if a wrapper changes a part's key.
	fastOrder []uint8
	rekeys    bool
	// clock is that of the first part.
	clock *clock.Clock
	// metered is set if any part charges the request's cost.
	metered bool
	// observe is nil unless a part has an observer.
	observe func(context.Context, Request, Decision, error)
}

type part struct {
	holdable
	terms
	// offset turns a time on the joint's clock into one on the part's.
	offset  time.Duration
	keyless bool
	hooks   Hooks
}

// Join returns the joint of 1 to 8 different limiters. It is cheap enough to call for one request.
// A gate that is not one of pawl's local limiters cannot be held, and gives [errors.ErrUnsupported].
func Join(parts ...Part) (*Joint, error) {
	if len(parts) < 1 || len(parts) > maxParts {
		return nil, fmt.Errorf("%w joint: it has %d parts, want 1 to %d", ErrInvalid, len(parts), maxParts)
	}
	j := &Joint{parts: make([]part, 0, len(parts))}
	for i, p := range parts {
		if isNil(p.Gate) {
			return nil, fmt.Errorf("%w joint: part %d has a nil Gate", ErrInvalid, i)
		}
		ops := opsOf(p.Gate)
		local, ok := ops.local.(holdable)
		switch {
		case !ok:
			return nil, fmt.Errorf("pawl: part %d of a joint is a %T, want a local limiter: %w", i, p.Gate, errors.ErrUnsupported)
		case p.Cost < 0:
			return nil, fmt.Errorf("%w joint: part %d has cost %d, want at least 0", ErrInvalid, i, p.Cost)
		case slices.ContainsFunc(j.parts, func(other part) bool { return other.order() == local.order() }):
			return nil, fmt.Errorf("%w joint: part %d repeats a limiter", ErrInvalid, i)
		}
		terms := terms{cost: p.Cost, shared: ops.keyless && !p.Exclusive, epoch: local.origin()}
		j.parts = append(j.parts, part{holdable: local, terms: terms, keyless: ops.keyless, hooks: ops.hooks})
		j.metered = j.metered || p.Cost == 0
		if ops.hooks.Observe != nil {
			j.observe = j.observeParts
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
		j.fastOrder, j.rekeys = slices.Insert(j.fastOrder, place, uint8(i)), j.rekeys || p.hooks.Key != nil
	}
	return j, nil
}

// Decide makes the joint a [Gate]. It ignores the end of ctx, and its error is always nil.
func (j *Joint) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	if !j.admitNow(r.Key, r.cost(), &d) {
		return j.askAndTell(ctx, verbTake, r).Decision, nil
	}
	if j.observe != nil {
		j.observe(ctx, r, d, nil)
	}
	return d, nil
}

// Reserve is Decide with a booking that can be cancelled. Each part gives back as [Reservation.Cancel] says.
func (j *Joint) Reserve(r Request) Reservation {
	return j.askAndTell(context.Background(), verbReserve, r)
}

// Settle corrects an admitted request whose Cost was an estimate. The parts that charged the request's Cost
// are refunded or charged the difference, into debt if need be. Call it once for each request.
func (j *Joint) Settle(r Request, actual int64) error {
	estimate := r.cost()
	if estimate < 0 || actual < 0 {
		return fmt.Errorf("%w settlement: the estimate is %d and the actual cost %d, want neither negative", ErrInvalid, estimate, actual)
	}
	for _, p := range j.parts {
		if p.cost == 0 {
			p.adjust(p.key(r.Key), actual-estimate)
		}
	}
	return nil
}

// key returns the part's key for a request's. It may be the user's code.
func (p *part) key(key string) string {
	if p.keyless {
		return ""
	}
	return p.hooks.key(key)
}

func (j *Joint) observeParts(ctx context.Context, r Request, d Decision, err error) {
	for _, p := range j.parts {
		p.hooks.observe(ctx, Request{Key: r.Key, Cost: cmp.Or(p.cost, r.Cost), MaxWait: r.MaxWait}, d, err)
	}
}

// askAndTell is ask for a user, of which the parts' observers and a line that asks through a wrapper are told.
func (j *Joint) askAndTell(ctx context.Context, v verb, r Request) Reservation {
	reservation, slowest := j.ask(v, r, new(j.keys(r.Key)))
	if !reservation.Allowed {
		blame(ctx, slowest.limiter, slowest.key, reservation.RetryAfter)
	}
	if j.observe != nil {
		j.observe(ctx, r, reservation.Decision, nil)
	}
	return reservation
}

func (j *Joint) try(key string, cost int64) (d Decision) {
	if j.admitNow(key, cost, &d) {
		return d
	}
	keys := j.keys(key)
	o := op{n: cost}
	if lines := j.lines(&keys); cost < 0 || !anyWaits(lines[:]) {
		j.do(&o, &keys, aheadOfParts{})
	}
	return o.Decision
}

func (j *Joint) taker() func(string, int64) bool {
	if j.rekeys {
		return nil
	}
	return func(key string, cost int64) bool { return j.admitNow(key, cost, new(Decision)) }
}

// keys returns each part's key.
func (j *Joint) keys(key string) (keys [maxParts]string) {
	for i := range j.parts {
		keys[i] = j.parts[i].key(key)
	}
	return keys
}

func (j *Joint) lines(keys *[maxParts]string) (lines [maxParts]*line.Line) {
	for i := range j.parts {
		lines[i] = j.parts[i].lineOf(keys[i])
	}
	return lines
}

// ask runs a take or a reservation without overtaking any part's line. It also returns the part that needs the longest.
func (j *Joint) ask(v verb, r Request, keys *[maxParts]string) (reservation Reservation, slowest limitName) {
	lines := j.lines(keys)
	o := op{verb: v, n: r.cost(), maxWait: r.MaxWait}
	if o.n < 0 || !anyWaits(lines[:]) {
		return j.do(&o, keys, aheadOfParts{})
	}
	o = askBehind(o, lines[:], func(o op, ahead aheadOfParts) op {
		reservation, slowest = j.do(&o, keys, ahead)
		return o
	})
	reservation.Decision = o.Decision
	return reservation, slowest
}

// do holds every part, runs o on all of them, and lets them go.
func (j *Joint) do(o *op, keys *[maxParts]string, ahead aheadOfParts) (Reservation, limitName) {
	shares := make([]share, len(j.parts), maxParts)
	for i := range j.parts {
		shares[i].held, shares[i].terms = j.parts[i].hold(keys[i]), j.parts[i].terms
	}
	i := decideTogether(o, shares, ahead, j.metered)
	slowest := limitName{j.parts[i].holdable, keys[i]}
	if o.verb != verbReserve || o.Delay == 0 {
		return Reservation{Decision: o.Decision}, slowest
	}
	receipts, partKeys := make([]*receipt, len(shares)), slices.Clone(keys[:len(shares)])
	for i := range shares {
		receipts[i] = shares[i].op.receipt
	}
	return booked(o.Decision, func() {
		for i, p := range j.parts {
			p.cancel(partKeys[i], receipts[i])
		}
	}), slowest
}

func (j *Joint) limits(key string) *limits {
	ls := &limits{parts: make([]line.Part, len(j.parts)), bound: make([]boundLimit, len(j.parts)), metered: j.metered}
	ls.states = make([]held, len(j.parts))
	var name []byte
	for i, p := range j.parts {
		partKey := p.key(key)
		limit := p.limit(partKey)
		ls.parts[i], ls.bound[i] = line.Part{Limit: limit, Cost: p.cost, Shared: p.shared}, boundLimit{limit, p.epoch}
		for _, number := range [...]int64{int64(p.order()), p.cost, int64(len(partKey))} {
			name = append(strconv.AppendInt(name, number, 10), ' ')
		}
		name = append(name, partKey...)
	}
	ls.name = string(name)
	return ls
}
