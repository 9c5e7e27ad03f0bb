package layers

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/once"
)

// Ticket is the layers of a request, with their outcomes. Add its checks, and then call Decide. After that it can be copied.
type Ticket struct {
	// few has the local layers, in the order of their checks, unless they are too many. So a local decision allocates nothing.
	few [limiter.FewLayers]limiter.Layer
	summary
}

// summary is the rest of a ticket.
type summary struct {
	spill *spill
	// settled has a flag for each check of an admitted request.
	settled once.Flags
	// count is the number of local layers.
	count, checks uint8
	// negative is one more than the first check with a negative cost, or 0.
	negative uint8
	// timed is set if the caller gave the time, and hasFixed if the cost of some layer is not its check's.
	admitted, timed, hasFixed bool
}

// spill is what a ticket has no room for.
type spill struct {
	// many is nil while few has the local layers.
	many    []limiter.Layer
	remotes []remote
}

func (t *Ticket) layers() []limiter.Layer {
	if t.count <= limiter.FewLayers {
		return t.few[:t.count]
	}
	return t.spill.many
}

func (t *Ticket) remotes() []remote {
	if t.spill == nil {
		return nil
	}
	return t.spill.remotes
}

// layersOf returns the local layers of a check.
func (t *Ticket) layersOf(check int) []limiter.Layer {
	layers := t.layers()
	for len(layers) > 0 && int(layers[0].Check) != check {
		layers = layers[1:]
	}
	n := 0
	for n < len(layers) && int(layers[n].Check) == check {
		n++
	}
	return layers[:n]
}

// Checks returns the number of checks.
func (t *Ticket) Checks() int { return int(t.checks) }

// Describe fills in d with a check's own decision. asked is false if another refused the request before this one was asked.
//
// A decision that is returned is copied in other pieces than it was written in, which stalls the processor. So it is passed by pointer.
func (t *Ticket) Describe(check int, d *limiter.Decision) (asked bool) {
	if t.negative > 0 {
		asked = check == int(t.negative)-1
		*d = limiter.Decision{Never: asked}
		return asked
	}
	if t.count == t.checks && t.spill == nil && !t.hasFixed && uint(check) < uint(t.count) && t.few[check].IsDecided() {
		t.few[check].Describe(d)
		return true
	}
	layers, remotes := t.layersOf(check), t.remotes()
	metered := false
	for i := range layers {
		metered = metered || layers[i].FixedCost() == 0
	}
	for i := range remotes {
		metered = metered || remotes[i].check == check && remotes[i].fixed == 0
	}
	*d = limiter.Unbounded
	for i := range layers {
		if l := &layers[i]; l.IsDecided() {
			asked = true
			l.MergeInto(d, metered)
		}
	}
	for i := range remotes {
		if r := &remotes[i]; r.check == check && r.asked {
			asked = true
			limiter.Merge(d, &r.decision, r.fixed, metered)
		}
	}
	if !asked {
		*d = limiter.Decision{}
	}
	return asked
}

// whole fills in the decision of the request, and returns the check that has refused it for longest, or -1.
func (t *Ticket) whole(d *limiter.Decision) (refuser int) {
	*d, refuser = limiter.Unbounded, -1
	for check := range t.Checks() {
		var own limiter.Decision
		switch asked := t.Describe(check, &own); {
		case t.admitted:
			limiter.Merge(d, &own, 0, true)
		case !asked || own.Allowed || d.Never:
		case refuser < 0 || own.Never || own.RetryAfter > d.RetryAfter:
			*d, refuser = own, check
		}
	}
	return refuser
}

// Settle is as in pawl.Ticket.
func (t *Ticket) Settle(ctx context.Context, check int, actual int64) (err error) {
	switch {
	case !t.admitted:
		return fmt.Errorf("%w settlement: the request was not admitted", misuse.ErrInvalid)
	case check < 0 || check >= t.Checks():
		return fmt.Errorf("%w settlement: there is no check %d among the %d", misuse.ErrInvalid, check, t.checks)
	case actual < 0:
		return fmt.Errorf("%w settlement: the actual cost is %d, want at least 0", misuse.ErrInvalid, actual)
	case !t.settled.Raise(check):
		return fmt.Errorf("%w settlement: check %d has been settled already", misuse.ErrInvalid, check)
	}
	layers, remotes := t.layersOf(check), t.remotes()
	for i := range layers {
		switch l := &layers[i]; {
		case l.FixedCost() != 0:
		case t.timed:
			l.SettleAtItsTime(actual)
		default:
			err = join(err, l.Settle(actual))
		}
	}
	for i := range remotes {
		if r := &remotes[i]; r.check == check && r.fixed == 0 && actual != r.Cost {
			err = join(err, r.settle(ctx, actual))
		}
	}
	return err
}

// Cancel gives back all that an admitted request has been charged and has not settled, also at parts with a fixed cost.
// A gate that takes no refund keeps its tokens.
func (t *Ticket) Cancel(ctx context.Context) {
	for check := 0; t.admitted && !t.timed && check < t.Checks(); check++ {
		if !t.settled.Raise(check) {
			continue
		}
		limiter.GiveBack(t.layersOf(check))
		for _, r := range t.remotes() {
			if r.check == check {
				_ = r.settle(ctx, 0) // The request is over, and has no use for an error.
			}
		}
	}
}

// CostOf returns the cost that a check was given, or 1 if all its parts have fixed ones.
func (t *Ticket) CostOf(check int) int64 {
	for _, l := range t.layersOf(check) {
		if l.FixedCost() == 0 {
			return l.Cost
		}
	}
	for _, r := range t.remotes() {
		if r.check == check && r.fixed == 0 {
			return r.Cost
		}
	}
	return 1
}

// join is errors.Join that leaves a lone error as it is.
func join(a, b error) error {
	if a == nil {
		return b
	}
	return errors.Join(a, b)
}
