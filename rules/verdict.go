package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
)

// Verdict is the answer of [Set.Decide]. It is not to be copied once one of its methods has been called.
type Verdict struct {
	// Decision is as in a [pawl.Ticket].
	pawl.Decision
	// Refuser is the name of the limit that has refused the request, and Key the request's key there.
	Refuser, Key string

	// The limits that apply are the first len of few and more.
	few                 [fewLimits]applied
	more                []applied
	len                 int
	hasCaps, hasShadows bool
	ticket              pawl.Ticket
}

type applied struct {
	limit    *limit
	terms    *terms
	key      string
	cost     int64
	decision pawl.Decision
	// settled is for a shadow, which has no ticket.
	asked, settled bool
	// check is the place of an enforced rate in the verdict's ticket.
	check  int
	permit inflight.Permit
}

func (v *Verdict) at(i int) *applied {
	if i < len(v.few) {
		return &v.few[i]
	}
	return &v.more[i-len(v.few)]
}

func (v *Verdict) add() *applied {
	if v.len >= len(v.few) {
		v.more = append(v.more, applied{})
	}
	v.len++
	return v.at(v.len - 1)
}

// Outcome is what one limit has made of a request: whether it alone would have admitted it.
type Outcome struct {
	Name, Key string
	Cost      int64
	Shadow    bool
	pawl.Decision
}

// Outcomes yields those of the limits that were asked, in the order of the rules. A shadow is asked only if the request is admitted.
func (v *Verdict) Outcomes(yield func(Outcome) bool) {
	for i := range v.len {
		if a := v.at(i); a.asked && !yield(Outcome{a.limit.name, a.key, a.cost, a.limit.shadow, a.decision}) {
			return
		}
	}
}

// Done gives back the request's places under the limits on work in flight. Further calls do nothing.
func (v *Verdict) Done() {
	for i := 0; v.hasCaps && i < v.len; i++ {
		v.at(i).permit.Done()
	}
}

// Settle is [pawl.Ticket.Settle] at each limit that has the given name, or takes its cost from the attribute of that name.
// It is no error if none of those applies, as the rules can change without the program.
func (v *Verdict) Settle(ctx context.Context, name string, actual int64) (err error) {
	if !v.Allowed || actual < 0 {
		return fmt.Errorf("%w settlement: want a request that was admitted, and a cost that is not negative", pawl.ErrInvalid)
	}
	for i := range v.len {
		switch a := v.at(i); {
		case a.limit.isCap() || a.limit.name != name && (a.limit.cost == nil || a.limit.cost.name != name):
		case a.limit.shadow:
			if a.decision.Allowed && !a.settled {
				a.settled = true
				_ = pawl.Adjust(ctx, a.terms.gate, a.key, actual-a.cost) // Shadows give no error.
			}
		default:
			err = errors.Join(err, v.ticket.Settle(ctx, a.check, actual))
		}
	}
	return err
}

// Judge is Decide in the form that the adapters for HTTP and gRPC take.
func (s *Set) Judge(ctx context.Context, request pawl.Attributes) (pawl.Ruling, error) {
	v := new(Verdict)
	if err := s.decide(ctx, time.Time{}, request, v); err != nil {
		return pawl.Ruling{}, err
	}
	ruling := pawl.Ruling{Decision: v.Decision, Layers: make([]pawl.RuledLayer, 0, v.len)}
	for i := range v.len {
		if a := v.at(i); a.asked && !a.limit.shadow {
			layer := pawl.RuledLayer{Name: a.limit.name, Check: pawl.Check{Gate: a.terms.gate, Key: a.key, Cost: a.cost}, Decision: a.decision}
			at := len(ruling.Layers)
			if at > 0 && ruling.Layers[at-1].Name == v.Refuser {
				at--
			}
			ruling.Layers = slices.Insert(ruling.Layers, at, layer)
		}
	}
	if v.Allowed {
		ruling.Settle = v.Settle
	}
	if v.Allowed && v.hasCaps {
		ruling.Done = v.Done
	}
	return ruling, nil
}
