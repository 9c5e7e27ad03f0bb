package layers

import (
	"context"
	"errors"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/once"
)

// This file makes a Ticket the line.Receipt of a gate that can only be asked.

// AskForReceipt is line.Asking.AskForReceipt for a gate that is no joint.
func AskForReceipt(ctx context.Context, ops *gate.Ops, key string, cost int64, maxWait time.Duration) (d limiter.Decision, err error) {
	t := new(Ticket)
	if err := t.Add(ops, key, cost); err != nil {
		return d, err
	}
	if remotes := t.remotes(); remotes != nil {
		r := &remotes[0]
		t.admitted, err = t.run(ctx, step{r.backend, []*remote{r}, []gate.Check{r.Check}, maxWait}, true)
		d, err = r.decision, errors.Unwrap(err) // There are no other checks to tell it from.
	} else {
		if hasQuota(t.layers()) { // It books nothing.
			maxWait = 0
		}
		book(ctx, t.layers(), &limiter.Question{Ticketed: true, MaxWait: maxWait}, &d)
		t.admitted = d.Allowed
	}
	line.ListenerOf(ctx).Keep(t)
	return d, err
}

// GiveBack is as in line.Receipt.
func (t *Ticket) GiveBack() {
	limiter.GiveBack(t.layers())
	t.giveBack(context.Background(), t.steps(context.Background(), noTurn))
}

// SettleCost is as in line.Receipt.
func (t *Ticket) SettleCost(ctx context.Context, actual int64) error {
	t.settled = once.New(1)
	return t.Settle(ctx, 0, actual)
}

// Recycle is as in line.Receipt.
func (*Ticket) Recycle() {}
