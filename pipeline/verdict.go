package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/once"
)

// Verdict is what all its limits have made of a request. End it with Done, Overloaded or Release, of which only the first counts.
// Its copies share that end, and their settlements.
type Verdict struct {
	// Decision is as in a [pawl.Ticket].
	pawl.Decision
	// Refuser is the name of the limit that has refused the request, and Key the request's key there.
	Refuser, Key string

	// refuser is one more than the index of that limit's entry, or 0.
	refuser int
	// The entries and the sides lie in the arrays, unless they are too many. So a decision allocates nothing.
	entryCount, sideCount int
	fewEntries            [limiter.FewLayers]entry
	fewSides              [2]side
	spill                 *spill
	ticket                pawl.Ticket
}

type spill struct {
	entries []entry
	sides   []side
}

// entry is a claim, and where its outcome is. A rate that is enforced has a check in the ticket, and any other claim a side.
type entry struct {
	Claim
	// Of the two indexes, one is -1.
	check, side int32
}

// side is the outcome of a place, a shadow, or a rate that a dry run has charged in place of a wait.
type side struct {
	decision pawl.Decision
	asked    bool
	permit   inflight.Permit
	// settled has one flag, for a rate that has been charged.
	settled once.Flags
	// timed is the ticket of a shadow that has admitted the request at a given time.
	timed *layers.Kept
}

func (v *Verdict) entries() []entry {
	if v.spill != nil {
		return v.spill.entries
	}
	return v.fewEntries[:v.entryCount]
}

func (v *Verdict) sides() []side {
	if v.spill != nil {
		return v.spill.sides
	}
	return v.fewSides[:v.sideCount]
}

// describe fills in d with an entry's own decision.
func (v *Verdict) describe(e *entry, d *pawl.Decision) (asked bool) {
	switch {
	case v.refuser > 0 && e == &v.entries()[v.refuser-1]:
		*d = v.Decision
		return true
	case e.side >= 0:
		s := &v.sides()[e.side]
		*d = s.decision
		return s.asked
	}
	return layers.Of(&v.ticket).Describe(int(e.check), (*limiter.Decision)(d))
}

// Len returns the number of claims.
func (v *Verdict) Len() int { return len(v.entries()) }

// Describe returns the claim at an index, and fills in d with its own decision. It returns nil if the claim was not asked:
// another has refused first, or it is a shadow and the request was not admitted. It is [Verdict.Outcomes] without the copies.
func (v *Verdict) Describe(index int, d *pawl.Decision) *Claim {
	if e := &v.entries()[index]; v.describe(e, d) {
		return &e.Claim
	}
	return nil
}

// Outcomes yields that of each claim that was asked, in order.
func (v *Verdict) Outcomes(yield func(Outcome) bool) {
	var d pawl.Decision
	for i := range v.Len() {
		if c := v.Describe(i, &d); c != nil && !yield(c.Outcome(d)) {
			return
		}
	}
}

// Refusal returns the outcome that has refused the request, if one has.
func (v *Verdict) Refusal() (o Outcome, ok bool) {
	if v.refuser == 0 {
		return Outcome{}, false
	}
	return v.entries()[v.refuser-1].Outcome(v.Decision), true
}

// Done gives back the request's places in flight, as [inflight.Permit.Done] does.
func (v *Verdict) Done() { v.end(done) }

// Overloaded does so as [inflight.Permit.Overloaded] does.
func (v *Verdict) Overloaded() { v.end(overloaded) }

// Release does so as [inflight.Permit.Release] does. Defer it, for a handler that panics.
func (v *Verdict) Release() { v.end(released) }

type ending uint8

const (
	done ending = iota
	overloaded
	released
)

func (e ending) apply(p *inflight.Permit) {
	switch e {
	case done:
		p.Done()
	case overloaded:
		p.Overloaded()
	default:
		p.Release()
	}
}

func (v *Verdict) end(how ending) {
	sides := v.sides()
	for i := range sides {
		how.apply(&sides[i].permit)
	}
}

// Settle is [pawl.Ticket.Settle] at each rate that has the given name, or takes its cost from the attribute of that name.
// It is no error if none of those applies, as rules can change without the program.
func (v *Verdict) Settle(ctx context.Context, name string, actual int64) error {
	if !v.Allowed {
		return fmt.Errorf("%w settlement: the request was not admitted", pawl.ErrInvalid)
	}
	return v.settle(ctx, actual, func(l *Limit) bool { return l.Name == name || l.CostName == name && name != "" })
}

func (v *Verdict) settle(ctx context.Context, actual int64, chosen func(*Limit) bool) (err error) {
	if actual < 0 {
		return fmt.Errorf("%w settlement: the actual cost is %d, want at least 0", pawl.ErrInvalid, actual)
	}
	entries := v.entries()
	for i := range entries {
		switch e := &entries[i]; {
		case !chosen(e.Limit):
		case e.side < 0:
			err = errors.Join(err, v.ticket.Settle(ctx, int(e.check), actual))
		default:
			v.adjust(ctx, e, actual)
		}
	}
	return err
}

// adjust settles a rate that is not enforced, and so gives no error.
func (v *Verdict) adjust(ctx context.Context, e *entry, actual int64) {
	switch s := &v.sides()[e.side]; {
	case s.timed != nil:
		var t layers.Ticket
		s.timed.Restore(&t)
		_ = t.Settle(ctx, 0, actual)
	case s.settled != (once.Flags{}) && s.settled.Raise(0):
		_ = pawl.Adjust(ctx, e.Gate, e.Key, actual-max(e.Cost, 1))
	}
}

// Cancel is for a request that was admitted and has not been served. It gives back its places, and the tokens that it has not settled.
func (v *Verdict) Cancel(ctx context.Context) {
	v.Release()
	layers.Of(&v.ticket).Cancel(ctx)
	entries := v.entries()
	for i := range entries {
		if e := &entries[i]; e.side >= 0 {
			v.adjust(ctx, e, 0)
		}
	}
}
