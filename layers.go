package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
)

// Check is one layer of a request. A Cost of 0 means 1.
type Check struct {
	Gate Gate
	Key  string
	Cost int64
}

// Ticket is the answer of [DecideAll]. It is not to be copied once it has been settled.
type Ticket struct {
	// Decision is that of the check that refused. For an admission, it has the least Limit and Remaining of all, and the longest ResetAfter.
	Decision
	// Refuser is the index of the check that refused, or -1. Of several that were asked, it is the one that needs the longest.
	Refuser int

	layers layers.Ticket
}

// DecideAll admits a request at every check, or charges none. It never waits for tokens.
//
// Local limiters, tables, joints and quotas are decided at one instant, and allocate nothing for keys that they know.
// Limiters on one Redis server take one round trip. Any other mix takes several steps: all that can be looked at is looked at first,
// so that a caller who is over one limit takes nothing from the others, and a step that then loses a race gives back the earlier ones.
// A gate of your own is asked before the others are charged, and can give back only if it has the methods that [Adjust] names.
//
// There may be up to 8 checks, counting each part of a [Joint], and no two with the same limiter and key. Otherwise the error wraps [ErrInvalid].
// Any other error is a gate's.
//
// A check's observer is told its own decision if the request is admitted, or if that check refuses it.
func DecideAll(ctx context.Context, checks ...Check) (t Ticket, err error) {
	err = t.decide(ctx, nil, checks)
	return t, err
}

// DecideAllAt is [DecideAll] at a time of the caller's choosing, as [Limiter.TakeAt] is. It takes only local limiters, tables and joints,
// and no time before one of them starts: see [StartAt] and [KeysStartAt]. Its ticket cannot be settled.
func DecideAllAt(ctx context.Context, now time.Time, checks ...Check) (t Ticket, err error) {
	if now.IsZero() {
		return Ticket{Refuser: -1}, fmt.Errorf("%w time: it is the zero Time", ErrInvalid)
	}
	err = t.decide(ctx, &now, checks)
	return t, err
}

func (t *Ticket) decide(ctx context.Context, at *time.Time, checks []Check) (err error) {
	t.Refuser = -1
	isPlain := true
	for i := 0; i < len(checks) && isPlain; i++ {
		local, key := plainLocal(checks[i].Gate, checks[i].Key)
		isPlain = local != nil && t.layers.AddPlain(local, key, checks[i].Cost)
	}
	if !isPlain {
		return t.decideAny(ctx, at, checks)
	}
	t.Refuser, err = t.layers.Decide(ctx, at, (*limiter.Decision)(&t.Decision))
	return err
}

// decideAny adds the checks from the first that is not plain.
func (t *Ticket) decideAny(ctx context.Context, at *time.Time, checks []Check) (err error) {
	var observed uint64 // It has a bit for each check with an observer.
	for i := t.layers.Checks(); i < len(checks); i++ {
		c := &checks[i]
		var ops gate.Ops
		findOps(c.Gate, &ops)
		if ops.Local == nil && misuse.IsNil(ops.Bare) {
			return fmt.Errorf("%w check %d: its Gate is nil", ErrInvalid, i)
		}
		if err := t.layers.Add(&ops, c.Key, c.Cost, backendOf); err != nil {
			return err
		}
		if ops.Hooks.Observe != nil {
			observed |= 1 << i
		}
	}
	t.Refuser, err = t.layers.Decide(ctx, at, (*limiter.Decision)(&t.Decision))
	for i := range checks {
		if observed>>i&1 != 0 {
			t.layers.Tell(ctx, i, opsOf(checks[i].Gate).Hooks, limiter.Request{Key: checks[i].Key, Cost: checks[i].Cost}, err)
		}
	}
	return err
}

func init() {
	gate.Look = func(ctx context.Context, g any, key string) (limiter.Decision, bool) {
		var t layers.Ticket
		if t.Add(new(opsOf(g.(Gate))), key, 1, backendOf) != nil || t.Look(ctx) != nil {
			return limiter.Decision{}, false
		}
		return t.DecisionOf(0)
	}
}

// DecisionOf returns one check's own decision, which is Allowed if that check alone would not have refused the request.
// ok is false if there is no such check, or another refused before it was asked.
func (t *Ticket) DecisionOf(check int) (d Decision, ok bool) {
	own, ok := t.layers.DecisionOf(check)
	return Decision(own), ok
}

// Settle corrects the cost of one check of an admitted request, once the true cost is known. It may be 0.
//
// A higher cost is charged now, into debt if need be. A lower one is refunded as far as the limit still counts the tokens:
// not those of a window that has ended, not those that a bucket has regained since, and none once the key has been reset or,
// locally, has passed to another policy. A quota's credit always comes back. So no limit admits more than it would have at the true costs.
// At a [Joint], it applies to the parts that charge the request's Cost. A gate of your own is corrected by [Adjust], on its own terms.
//
// Each check can be settled once. A second settlement, a negative cost and a refused request give an error that wraps [ErrInvalid].
// Redis is sent the settlement even if ctx has ended, whose error then only says that the answer was not awaited.
// After any error of Redis the settlement may have been applied, so do not make up for it.
func (t *Ticket) Settle(ctx context.Context, check int, actual int64) error {
	return t.layers.Settle(ctx, check, actual)
}
