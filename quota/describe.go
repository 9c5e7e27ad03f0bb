package quota

import (
	"context"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
)

// This file tells package pawl what a quota can do, and tells a line which of its limits has refused.

// described is an alias so that the field which embeds it is not exported.
type described = gate.Described

func (q *Quota) describe() {
	// Until it has a description, the quota is a gate that can only be asked.
	ops := gate.Ops{Bare: q, Adapt: opsOf(q).Adapt}
	if m, ok := q.ledger.(*memory); ok {
		ops.Book = m.book
	} else {
		ops.Backend = store{opsOf(q.ledger).Backend, q}
	}
	q.described = gate.Describe(q, ops)
}

func opsOf(g pawl.Gate) *gate.Ops { return gate.Of(pawl.Wrap(g, pawl.Hooks{})) }

// store is a ledger that is not in memory, as a layer of a request.
type store struct {
	gate.Backend
	quota *Quota
}

func (s store) Decide(ctx context.Context, checks []gate.Check, charge bool, maxWait time.Duration) ([]limiter.Decision, gate.SettleFunc, error) {
	decisions, settle, err := s.Backend.Decide(ctx, checks, charge, maxWait)
	if err == nil && len(decisions) == 1 {
		s.quota.blame(ctx, checks[0].Key, checks[0].Cost, decisions[0])
	}
	return decisions, settle, err
}

func (store) CanReset() bool { return true }

func (s store) Reset(ctx context.Context, account string) error { return s.quota.Reset(ctx, account) }

// blame tells a line that is asking whether the account or the shared capacity has refused. The Quota itself stands for the latter.
func (q *Quota) blame(ctx context.Context, account string, cost int64, d limiter.Decision) {
	listener := line.ListenerOf(ctx)
	if d.IsFinal() || listener == nil {
		return
	}
	if c := q.config.Load(); c.Shared != pawl.Unlimited() {
		if b, err := q.store().Balance(ctx, account); err == nil && b.Allowance >= cost-max(b.Credit, 0) {
			listener.Tell(line.Cause{Limit: q, Headroom: c.headroom(b.Tier), RetryAfter: d.RetryAfter})
			return
		}
	}
	listener.Tell(line.Cause{Limit: line.OwnKey{}, RetryAfter: d.RetryAfter})
}
