package layers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
)

// Ticket is the layers of a request, with their outcomes. They lie within it, so that a local decision allocates nothing.
// Beyond 1,408 bytes, amd64 would zero and copy it by instructions that are slow to start.
// The arrays share their indexes. Add its checks, and then call Decide.
type Ticket struct {
	layers   [Max]limiter.Layer
	accounts [Max]ledger.Layer
	// remote is nil unless a layer is.
	remote  *[Max]remote
	checkOf [Max]uint8
	// count is the number of layers. timed is set if the caller gave the time.
	count, checks                             uint8
	admitted, timed, hasAccounts, hasNegative bool
	// answered has a bit for each gate of the user's own that has been asked. Any other layer has been if its Decision is not zero.
	answered uint8
	// fixed has a bit for each part of a joint whose cost is no estimate.
	fixed uint8
	// settled has a bit for each check. It is changed atomically.
	settled uint32
}

// Checks returns the number of checks.
func (t *Ticket) Checks() int { return int(t.checks) }

func (t *Ticket) isAsked(layer int) bool {
	d := &t.layers[layer].Decision
	return d.Allowed || t.answered>>layer&1 != 0 || *d != limiter.Decision{}
}

func (t *Ticket) isFixed(layer int) bool { return t.fixed>>layer&1 != 0 }

// DecisionOf returns a check's own decision. asked is false if another refused the request before this one was asked.
func (t *Ticket) DecisionOf(check int) (d limiter.Decision, asked bool) {
	metered := false
	for i := range t.layers[:t.count] {
		metered = metered || int(t.checkOf[i]) == check && !t.isFixed(i)
	}
	d = unlimited
	for i := range t.layers[:t.count] {
		if l := &t.layers[i]; int(t.checkOf[i]) == check && t.isAsked(i) {
			asked = true
			fold(&d, &l.Decision, !t.isFixed(i) || !metered)
		}
	}
	if !asked {
		return limiter.Decision{}, false
	}
	return d, true
}

var unlimited = limiter.Decision{Allowed: true, Limit: math.MaxInt64, Remaining: math.MaxInt64}

// fold adds a decision to that of several. counts is unset if its tokens are not those of the request's cost.
func fold(d, own *limiter.Decision, counts bool) {
	if counts {
		d.Limit, d.Remaining = min(d.Limit, own.Limit), min(d.Remaining, own.Remaining)
	} else if !own.Allowed {
		d.Remaining = 0
	}
	d.Allowed, d.Never, d.Full, d.Degraded = d.Allowed && own.Allowed, d.Never || own.Never, d.Full || own.Full, d.Degraded || own.Degraded
	d.RetryAfter, d.ResetAfter = max(d.RetryAfter, own.RetryAfter), max(d.ResetAfter, own.ResetAfter)
	if d.Never {
		d.RetryAfter = 0
	}
}

// whole fills in the decision of the request, and returns the check that has refused it for longest, or -1.
func (t *Ticket) whole(d *limiter.Decision) (refuser int) {
	d.Allowed, d.Limit, d.Remaining, refuser = true, math.MaxInt64, math.MaxInt64, -1
	var merged limiter.Decision
	for check := range t.Checks() {
		own, asked := &t.layers[check].Decision, t.isAsked(check)
		if t.count != t.checks || t.fixed != 0 { // Some check is a joint.
			merged, asked = t.DecisionOf(check)
			own = &merged
		}
		switch {
		case t.admitted:
			fold(d, own, true)
		case !asked || own.Allowed || d.Never:
		case refuser < 0 || own.Never || own.RetryAfter > d.RetryAfter:
			*d, refuser = *own, check
		}
	}
	return refuser
}

// Settle is as in pawl.Ticket.
func (t *Ticket) Settle(ctx context.Context, check int, actual int64) error {
	switch {
	case !t.admitted:
		return fmt.Errorf("%w settlement: the request was not admitted, and has cost nothing", misuse.ErrInvalid)
	case check < 0 || check >= t.Checks():
		return fmt.Errorf("%w settlement: there is no check %d among the ticket's %d", misuse.ErrInvalid, check, t.checks)
	case actual < 0:
		return fmt.Errorf("%w settlement: the actual cost is %d, want at least 0", misuse.ErrInvalid, actual)
	case t.timed:
		return fmt.Errorf("pawl: a ticket of a given time cannot be settled: give the true cost at once: %w", errors.ErrUnsupported)
	case atomic.OrUint32(&t.settled, 1<<check)>>check&1 != 0:
		return fmt.Errorf("%w settlement: check %d has been settled already", misuse.ErrInvalid, check)
	}
	for i := range t.layers[:t.count] {
		switch l := &t.layers[i]; {
		case int(t.checkOf[i]) != check || actual == l.Cost || t.isFixed(i):
		case l.Limiter != nil:
			l.Settle(actual)
		case t.accounts[i].Book != nil:
			return t.accounts[i].Settle(l, actual)
		default:
			return t.remote[i].settle(ctx, actual)
		}
	}
	return nil
}
