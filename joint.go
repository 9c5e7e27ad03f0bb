package pawl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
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
// The limiters may be used directly, and in other joints, at the same time. Make one with [Join].
//
// A Joint holds its parts while it decides, so a direct call on one of them can wait for that long.
//
// In its decisions, Limit and Remaining are the least among the parts that charge the request's Cost, or among all
// if there are none. Remaining is 0 while any part cannot afford a request.
type Joint struct {
	core layers.Joint
}

// Join returns the joint of 1 to 8 different limiters. It is cheap enough to call for one request.
// A gate that is not one of pawl's local limiters cannot be held, and gives [errors.ErrUnsupported].
func Join(parts ...Part) (*Joint, error) {
	if len(parts) < 1 || len(parts) > line.MaxParts {
		return nil, fmt.Errorf("%w joint: it has %d parts, want 1 to %d", ErrInvalid, len(parts), line.MaxParts)
	}
	checked := make([]layers.Part, 0, len(parts))
	for i, p := range parts {
		if isNil(p.Gate) {
			return nil, fmt.Errorf("%w joint: part %d has a nil Gate", ErrInvalid, i)
		}
		ops := opsOf(p.Gate)
		switch {
		case ops.Store == nil:
			return nil, fmt.Errorf("pawl: part %d of a joint is a %T, want a local limiter: %w", i, p.Gate, errors.ErrUnsupported)
		case p.Cost < 0:
			return nil, fmt.Errorf("%w joint: part %d has cost %d, want at least 0", ErrInvalid, i, p.Cost)
		case slices.ContainsFunc(checked, func(other layers.Part) bool { return limiter.SameStore(other.Ops.Store, ops.Store) }):
			return nil, fmt.Errorf("%w joint: part %d repeats a limiter", ErrInvalid, i)
		}
		checked = append(checked, layers.Part{Ops: ops, Cost: p.Cost, Exclusive: p.Exclusive})
	}
	j := new(Joint)
	j.core.Init(checked)
	return j, nil
}

// Decide makes the joint a [Gate]. It ignores the end of ctx, and its error is always nil.
func (j *Joint) Decide(ctx context.Context, r Request) (d Decision, _ error) {
	j.core.Decide(ctx, limiter.Take, limiter.Request(r), (*limiter.Decision)(&d))
	return d, nil
}

// Reserve is Decide with a booking that can be cancelled. Each part gives back as [Reservation.Cancel] says.
func (j *Joint) Reserve(r Request) (booked Reservation) {
	booked.booking = j.core.Decide(context.Background(), limiter.Reserve, limiter.Request(r), (*limiter.Decision)(&booked.Decision))
	return booked
}

// Settle corrects an admitted request whose Cost was an estimate. The parts that charged the request's Cost
// are refunded or charged the difference, into debt if need be. Call it once for each request.
//
// It cannot know when the request was admitted, so it refunds on the caller's word, as [Limiter.Refund] does. A late refund gives away
// the tokens of later requests, and a window can then admit nearly twice its count. Prefer [DecideAll] and [Ticket.Settle], which know.
func (j *Joint) Settle(r Request, actual int64) error {
	estimate := r.cost()
	if estimate < 0 || actual < 0 {
		return fmt.Errorf("%w settlement: the estimate is %d and the actual cost %d, want neither negative", ErrInvalid, estimate, actual)
	}
	j.core.Adjust(r.Key, actual-estimate)
	return nil
}
