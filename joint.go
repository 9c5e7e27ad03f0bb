package pawl

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
)

// Part is one gate of a [Joint].
type Part struct {
	// Gate is any that [DecideAll] takes, and is asked for the request's Key. Inside a [Wrap] it can have a key of its own,
	// and its observer is told the joint's decisions.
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

// Joint is a [Gate] over separate limits: a request passes all of them, or is charged to none, as in [DecideAll].
// The limits may be used directly, and in other joints, at the same time. Make one with [Join].
//
// A Joint holds its local parts while it decides, so a direct call on one of them can wait for that long.
// It books ahead only if all its parts are local limiters and tables.
//
// In its decisions, Limit and Remaining are the least among the parts that charge the request's Cost, or among all
// if there are none. Remaining is 0 while any part cannot afford a request.
type Joint struct {
	core layers.Joint
	ops  gate.Ops
}

// Join returns the joint of 1 to 64 limits, counted as in [DecideAll]. Its error wraps [ErrInvalid].
// A table can be several parts, if their wrappers give them different keys.
func Join(parts ...Part) (*Joint, error) {
	if len(parts) < 1 {
		return nil, fmt.Errorf("%w joint: it has 0 parts, want at least 1", ErrInvalid)
	}
	j := new(Joint)
	for i, p := range parts {
		var ops gate.Ops
		switch {
		case !findOps(p.Gate, &ops):
			return nil, fmt.Errorf("%w joint: part %d has a nil Gate", ErrInvalid, i)
		case p.Cost < 0:
			return nil, fmt.Errorf("%w joint: part %d has cost %d, want at least 0", ErrInvalid, i, p.Cost)
		}
		if err := j.core.Add(ops, p.Cost, p.Exclusive); err != nil {
			return nil, fmt.Errorf("%w, with part %d", err, i)
		}
	}
	j.describe()
	return j, nil
}

// describe returns what the joint can do. It panics for a zero Joint.
func (j *Joint) describe() *gate.Ops {
	if j.ops.Bare == nil {
		j.core.Describe(&j.ops)
		j.ops.Bare = j
	}
	return &j.ops
}

// Decide makes the joint a [Gate]. Its errors are those of [DecideAll], so a joint of different local limits has none.
func (j *Joint) Decide(ctx context.Context, r Request) (d Decision, err error) {
	_, err = j.core.Decide(ctx, limiter.Take, limiter.Request(r), (*limiter.Decision)(&d))
	return d, err
}

// Reserve is Decide with a booking that can be cancelled. Each part gives back as [Reservation.Cancel] says.
// In place of an error it refuses: with Never if the request is invalid, and otherwise as Degraded.
func (j *Joint) Reserve(r Request) (booked Reservation) {
	booking, err := j.core.Decide(context.Background(), limiter.Reserve, limiter.Request(r), (*limiter.Decision)(&booked.Decision))
	switch {
	case errors.Is(err, ErrInvalid):
		booked.Decision = Decision{Never: true}
	case err != nil:
		booked.Decision = Decision{Degraded: true, RetryAfter: time.Second}
	}
	booked.booking = booking
	return booked
}
