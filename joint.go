package pawl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const (
	maxParts = 8
	// sharedReach is how long a booking may keep a shared part from its other users.
	sharedReach = 2 * time.Millisecond
)

// Part is one limiter of a [Joint].
type Part struct {
	// Gate is a *[Limiter], or a [KeyedGate], which is asked for the request's Key.
	Gate Gate
	// Cost is what every request costs here, such as 1 on a limit of requests. 0 means the request's own Cost.
	Cost int64
	// Exclusive says that a *Limiter is asked only together with the other parts, as the requests and tokens of one API are.
	//
	// A permit is charged to every part at the time it acts, and later requests line up behind it. So that one throttled
	// user cannot stop a global limiter, a permit is booked at most 2 ms after a part could give it, unless that part is
	// Exclusive or keyed. Beyond that it is refused with RetryAfter, and [Wait] asks again then, in no promised order.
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
	// epoch is that of the first part.
	epoch time.Time
	// metered is set if any part charges the request's cost.
	metered bool
}

type part struct {
	holdable
	cost   int64
	shared bool
	// offset turns a time since the joint's epoch into one since the part's.
	offset time.Duration
}

// Join returns the joint of 1 to 8 different limiters. It is cheap enough to call for one request.
// A gate that is not one of pawl's local limiters cannot be held, and gives [errors.ErrUnsupported].
func Join(parts ...Part) (*Joint, error) {
	if len(parts) < 1 || len(parts) > maxParts {
		return nil, fmt.Errorf("%w joint: it has %d parts, want 1 to %d", ErrInvalid, len(parts), maxParts)
	}
	j := &Joint{parts: make([]part, 0, len(parts))}
	for i, p := range parts {
		local, ok := asHoldable(p.Gate)
		switch {
		case isNil(p.Gate):
			return nil, fmt.Errorf("%w joint: part %d has a nil Gate", ErrInvalid, i)
		case !ok:
			return nil, fmt.Errorf("pawl: part %d of a joint is a %T, want a local limiter: %w", i, p.Gate, errors.ErrUnsupported)
		case p.Cost < 0:
			return nil, fmt.Errorf("%w joint: part %d has cost %d, want at least 0", ErrInvalid, i, p.Cost)
		case slices.ContainsFunc(j.parts, func(other part) bool { return other.order() == local.order() }):
			return nil, fmt.Errorf("%w joint: part %d repeats a limiter", ErrInvalid, i)
		}
		_, keyless := local.(*Limiter)
		j.parts = append(j.parts, part{holdable: local, cost: p.Cost, shared: keyless && !p.Exclusive})
		j.metered = j.metered || p.Cost == 0
	}
	slices.SortFunc(j.parts, func(a, b part) int { return cmp.Compare(a.order(), b.order()) })
	j.epoch = j.parts[0].origin()
	for i := range j.parts {
		j.parts[i].offset = j.epoch.Sub(j.parts[i].origin())
	}
	return j, nil
}

// Decide makes the joint a [Gate]. It ignores ctx, and its error is always nil.
func (j *Joint) Decide(_ context.Context, r Request) (Decision, error) {
	o := op{n: r.cost(), maxWait: r.MaxWait}
	j.do(r.Key, &o)
	return o.Decision, nil
}

// Reserve is Decide with a booking that can be cancelled. Each part gives back as [Reservation.Cancel] says.
func (j *Joint) Reserve(r Request) Reservation {
	return j.do(r.Key, &op{verb: verbReserve, n: r.cost(), maxWait: r.MaxWait})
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
			p.adjust(r.Key, actual-estimate)
		}
	}
	return nil
}

func (j *Joint) wait(ctx context.Context, r Request) error {
	return waitLocally(ctx, func(maxWait time.Duration) (Reservation, error) {
		o := op{verb: verbReserve, n: r.cost(), maxWait: maxWait}
		reservation := j.do(r.Key, &o)
		return reservation, o.waitError()
	}, func() bool { return slices.ContainsFunc(j.parts, func(p part) bool { return p.paused(r.Key) }) })
}

// do holds every part, runs the take o on all of them, and lets them go.
func (j *Joint) do(key string, o *op) Reservation {
	var storage [maxParts]share
	shares := storage[:len(j.parts)]
	for i, p := range j.parts {
		shares[i].held = p.hold(key)
	}
	now := time.Since(j.epoch)
	var wait time.Duration
	for i, p := range j.parts {
		s := &shares[i]
		s.op = op{verb: o.verb, now: now + p.offset, n: o.n, maxWait: o.maxWait, pausedUntil: s.pausedUntil}
		if p.cost != 0 && o.n > 0 {
			s.op.n = p.cost
		}
		if s.wait = s.op.earliest(&s.cell); s.wait != tick.Never {
			s.wait -= s.op.now
		}
		wait = max(wait, s.wait)
	}
	o.Decision, o.hindrance = Decision{Allowed: true, Delay: wait, Limit: math.MaxInt64, Remaining: math.MaxInt64}, notHindered
	for i, p := range j.parts {
		s := &shares[i]
		if s.judge(wait, p.shared); !s.op.Allowed {
			o.Allowed, o.Delay, o.Never = false, 0, o.Never || s.op.Never
			o.RetryAfter, o.hindrance = max(o.RetryAfter, s.op.RetryAfter), max(o.hindrance, s.op.hindrance)
		}
		o.Full = o.Full || s.op.Full
	}
	if !o.Allowed { // A full table that admits is not the reason.
		o.Full = slices.ContainsFunc(shares, func(s share) bool { return s.op.Full && !s.op.Allowed })
	}
	for i, p := range j.parts {
		s := &shares[i]
		if o.Allowed {
			s.op.book(&s.cell, s.op.now+wait)
		}
		s.op.describe(&s.cell)
		s.release()
		j.merge(&o.Decision, p, &s.op.Decision)
	}
	return j.reservation(key, o, shares)
}

// share is a part's state and verb during one decision.
type share struct {
	held
	op op
	// wait is how long the part alone would make the request wait.
	wait time.Duration
}

// judge decides whether the part admits a permit that acts after the given wait.
func (s *share) judge(wait time.Duration, shared bool) {
	reach := s.cell.kernel.queue
	if shared && s.cell.kernel.shape != shapeNone && wait-s.wait > sharedReach {
		reach = min(reach, sharedReach)
	}
	if s.op.judge(&s.cell, tick.Add(s.op.now, wait), reach); s.full && !s.op.Never {
		s.op.meetFullTable(s.admitWhenFull)
	}
}

// merge folds the state of one part into the joint's decision.
func (j *Joint) merge(whole *Decision, p part, d *Decision) {
	if p.cost == 0 || !j.metered {
		whole.Limit, whole.Remaining = min(whole.Limit, d.Limit), min(whole.Remaining, d.Remaining)
	}
	if d.Remaining < p.cost || d.Full && !d.Allowed {
		whole.Remaining = 0
	}
	if whole.Never {
		whole.RetryAfter = 0
	}
	whole.ResetAfter = max(whole.ResetAfter, d.ResetAfter)
}

func (j *Joint) reservation(key string, o *op, shares []share) Reservation {
	if o.verb != verbReserve || o.Delay == 0 {
		return Reservation{Decision: o.Decision}
	}
	receipts := make([]receipt, len(shares))
	for i := range shares {
		receipts[i] = shares[i].op.receipt
	}
	return booked(o.Decision, func() {
		for i, p := range j.parts {
			p.cancel(key, receipts[i])
		}
	})
}
