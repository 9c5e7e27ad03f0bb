package pawl

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/tick"
)

// Check is one layer of a request. A Cost of 0 means 1.
type Check struct {
	Gate Gate
	Key  string
	Cost int64
}

// Ticket is the answer of [DecideAll], [WaitAll] or [AdmitAll]. It keeps no reference to a key. Its copies share their settlements.
type Ticket struct {
	// Decision is that of the check that refused. For an admission, it has the least Limit and Remaining of all, and the longest ResetAfter.
	Decision
	// Refuser is the index of the check that refused, or -1. Of several that were asked, it is the one that needs the longest.
	Refuser int

	hidden
}

// hidden is an alias so that the field which embeds it is not exported.
type hidden = layers.Hidden

func (t *Ticket) layers() *layers.Ticket { return layers.Of(&t.hidden) }

// DecideAll admits a request at every check, or charges none. It never waits for tokens.
//
// Local limiters, tables, joints and quotas are decided at one instant. Up to 8 limits allocate nothing for keys that they know.
// Limiters on one Redis server take one round trip. Any other mix takes several steps: all that can be looked at is looked at first,
// so that a caller who is over one limit takes nothing from the others, and a step that then loses a race gives back the earlier ones.
// A gate of your own is asked before the others are charged, and can give back only if it has the methods that [Adjust] names.
//
// There may be up to 64 limits, counting each part of a [Joint] and a quota's shared capacity, and no two with the same limiter and key.
// Otherwise the error wraps [ErrInvalid]. Any other error is a gate's.
//
// A check's observer is told its own decision if the request is admitted, or if that check refuses it.
func DecideAll(ctx context.Context, checks ...Check) (t Ticket, err error) {
	err = t.Decide(ctx, nil, checks)
	return t, err
}

// DecideAllAt is [DecideAll] at a time of the caller's choosing, as [Limiter.TakeAt] is. It takes only local limiters, tables and joints,
// and no time before one of them starts: see [StartAt] and [KeysStartAt].
// Its ticket is settled as of the same time, and gets no refund from a limit that has been used since.
func DecideAllAt(ctx context.Context, now time.Time, checks ...Check) (t Ticket, err error) {
	if now.IsZero() {
		return Ticket{Refuser: -1}, fmt.Errorf("%w time: it is the zero Time", ErrInvalid)
	}
	err = t.Decide(ctx, &now, checks)
	return t, err
}

// WaitAll is [DecideAll] for a caller who can wait. It stands in line as [Wait] does, and has its errors and those of DecideAll.
// With an error, nothing has been charged, and the ticket has the refusal if there was one.
//
//	ticket, err := pawl.WaitAll(ctx, pawl.Check{Gate: requests}, pawl.Check{Gate: tokens, Cost: estimate})
//	// Do the work.
//	err = ticket.Settle(ctx, 1, actual)
func WaitAll(ctx context.Context, checks ...Check) (t Ticket, err error) {
	result := t.wait(ctx, tick.Never, checks)
	cost := int64(1)
	if t.Refuser >= 0 {
		cost = checks[t.Refuser].Cost
	}
	return t, limiter.WaitError(&result, cost)
}

// AdmitAll is [DecideAll] for a server that would rather hold a request for a moment than refuse it. It waits as [WaitAll] does,
// and answers as [Admit] does: a request that cannot pass within maxWait is refused, which is no error.
func AdmitAll(ctx context.Context, maxWait time.Duration, checks ...Check) (t Ticket, err error) {
	if maxWait <= 0 {
		err = t.Decide(ctx, nil, checks)
	} else if result := t.wait(ctx, maxWait, checks); !result.HasDecision() {
		err = result.Err
	}
	t.Delay = 0
	return t, err
}

func (t *Ticket) wait(ctx context.Context, maxWait time.Duration, checks []Check) (result line.Result) {
	t.Refuser = -1
	observed, err := t.add(checks)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return line.Result{Err: err}
	}
	opsOfCheck := func(check int) gate.Ops { return opsOf(checks[check].Gate) }
	t.Refuser, result = t.layers().Wait(ctx, maxWait, opsOfCheck, (*limiter.Decision)(&t.Decision))
	if result.HasDecision() {
		t.tell(ctx, checks, observed, result.Delay, nil)
	} else if ctx.Err() == nil {
		t.tell(ctx, checks, observed, 0, result.Err)
	}
	return result
}

// Decide fills in a zero Ticket as [DecideAll] does or, unless at is nil, as [DecideAllAt] does. It spares an adapter a copy of the ticket.
func (t *Ticket) Decide(ctx context.Context, at *time.Time, checks []Check) error {
	t.Refuser = -1
	observed, err := t.add(checks)
	if err != nil {
		return err
	}
	t.Refuser, err = t.layers().Decide(ctx, at, (*limiter.Decision)(&t.Decision))
	if observed != 0 {
		t.tell(ctx, checks, observed, 0, err)
	}
	return err
}

// add gives the ticket its layers. observed has a bit for each check with an observer.
func (t *Ticket) add(checks []Check) (observed uint64, _ error) {
	for i := range checks {
		if store, key := plainLocal(checks[i].Gate, checks[i].Key); store == nil || !t.layers().AddPlain(store, key, checks[i].Cost) {
			return t.addAny(checks)
		}
	}
	return 0, nil
}

// addAny is add from the first check that is not plain.
func (t *Ticket) addAny(checks []Check) (observed uint64, _ error) {
	for i := t.layers().Checks(); i < len(checks); i++ {
		var ops gate.Ops
		if !findOps(checks[i].Gate, &ops) {
			return 0, fmt.Errorf("%w check %d: its Gate is nil", ErrInvalid, i)
		}
		if err := t.layers().Add(&ops, checks[i].Key, checks[i].Cost); err != nil {
			return 0, err
		}
		if ops.Hooks.Observe != nil {
			observed |= 1 << i
		}
	}
	return observed, nil
}

func (t *Ticket) tell(ctx context.Context, checks []Check, observed uint64, waited time.Duration, err error) {
	for i, c := range checks {
		if observed>>i&1 != 0 {
			t.layers().Tell(ctx, i, opsOf(c.Gate).Hooks, limiter.Request{Key: c.Key, Cost: c.Cost}, waited, err)
		}
	}
}

// DecisionOf returns one check's own decision, which is Allowed if that check alone would not have refused the request.
// ok is false if there is no such check, or another refused before it was asked.
func (t *Ticket) DecisionOf(check int) (d Decision, ok bool) {
	ok = t.layers().Describe(check, (*limiter.Decision)(&d))
	return d, ok
}

// Settle corrects the cost of one check of an admitted request, once the true cost is known. It may be 0.
//
// A higher cost is charged now, into debt if need be. A lower one is refunded as far as the limit still counts the tokens:
// not those of a window that has ended, not those that a bucket has regained since, and none once the key has been reset
// or a local SetPolicy has converted it. It goes to the policy that the check named. A quota's credit always comes back.
// So no limit admits more than it would have at the true costs.
// At a [Joint], it applies to the parts that charge the request's Cost. A gate of your own is corrected by [Adjust], on its own terms.
//
// Each check can be settled once, on any copy of the ticket. A second settlement, a negative cost and a refused request give an error that wraps [ErrInvalid].
// Redis is sent the settlement even if ctx has ended, whose error then only says that the answer was not awaited.
// After any error of Redis the settlement may have been applied, so do not make up for it.
func (t *Ticket) Settle(ctx context.Context, check int, actual int64) error {
	return t.layers().Settle(ctx, check, actual)
}
