package pawlredis

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// ErrClosed is the error of a call on a [Limiter], a quota or [Leases] that is closed.
var ErrClosed = batcher.ErrClosed

// Limiter enforces one policy for each key, across all nodes that use its name on the same servers. A key decides as
// a [pawl.Limiter] would, on the server's clock and in whole microseconds. Make one with [New].
//
// A decision is one round trip, which concurrent calls share. A refusal is repeated from memory for about 100 ms.
// No call outlasts its context. One that fails after it was sent may have taken effect, but never twice.
// The tokens of a Decide whose caller has left go to another, or back.
type Limiter struct {
	node
	prefix string
	// current is the plan of the limiter's own policy.
	current   atomic.Pointer[plan]
	cache     planCache
	fallBacks fallBacks
	refusals  refusals
	// hasTickets is set once a step has been charged.
	hasTickets atomic.Bool
	// bank is nil unless the limiter is prepaid.
	bank *bank
}

// New returns the limiter of the given name, which may be any bytes. All limits of one client share its round trips and connections.
// The first has it connect in the background, and none closes it.
//
// Its error wraps [pawl.ErrInvalid] for a policy beyond what Lua's numbers hold exactly, and [errors.ErrUnsupported] for a WarmUp.
func New(c redis.UniversalClient, name string, p pawl.Policy, opts ...Option) (*Limiter, error) {
	l := &Limiter{prefix: keyPrefix(limiterKeys, name)}
	if err := l.configure(c, opts); err != nil {
		return nil, err
	}
	if l.config.leaseTime != 0 {
		return nil, errLeaseTime
	}
	if l.config.group != nil {
		l.prefix = keyPrefix(groupedKeys, name)
	}
	l.fallBacks = newFallBacks(l.config.fallBack, p)
	if err := l.SetPolicy(p); err != nil {
		return nil, err
	}
	if l.config.prepaid {
		l.bank = newBank(l)
	}
	l.connect()
	return l, nil
}

// Policy returns this node's policy.
func (l *Limiter) Policy() pawl.Policy { return l.current.Load().Policy() }

// SetPolicy changes this node's policy, as a restart with another would. A key moves to it at the node's next request
// or charge, as it moves to a plan: see [pawl.WithPolicy]. Any policy can follow any other.
// On an error the old one stays in force.
func (l *Limiter) SetPolicy(p pawl.Policy) error {
	own, err := l.planFor(p)
	if err != nil {
		return err
	}
	if old := l.current.Swap(own); old != nil && old.Policy() != p {
		l.rivalry.forget()
	}
	return nil
}

// Decide takes the request's Cost from its Key, or books it up to MaxWait ahead. A booking cannot be cancelled.
//
// If Redis is at work but cannot answer by ctx's deadline, or within the [Timeout], the request is refused with Full and not charged.
// If Redis is silent or fails, Decide returns the error, or does what [FailOpen], [FailClosed] or [FallBack] say.
// Either way, the decision is Degraded.
func (l *Limiter) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	return l.current.Load().Decide(ctx, r)
}

// decide returns the error of Redis as it is.
func (l *Limiter) decide(ctx context.Context, p *plan, r pawl.Request) (v verdict, err error) {
	now := l.now()
	q := question{policy: p.policy, cost: cmp.Or(r.Cost, 1), maxWait: min(r.MaxWait, p.policy.maxWait)}
	var w *wallet
	if l.bank != nil {
		w = l.bank.wallet(r.Key, q)
		if d, from := w.spend(q, now); from != nil {
			return verdict{Decision: d, block: from}, nil
		}
	}
	q.key = l.redisKey(r.Key)
	spent := l.refusals.find(q)
	if d, ok := spent.recall(now); ok {
		return verdict{Decision: d}, nil
	}
	if w != nil {
		v, err = l.bank.take(ctx, w, q)
	} else {
		v, err = l.take(ctx, q)
	}
	spent.note(q, &v, err, now, l.now)
	return v, err
}

// verdict is a decision of the server, and the answer that it was read from.
type verdict struct {
	pawl.Decision
	answer batcher.Answer
	// block has paid for the request, unless it is nil.
	block *block
}

func (l *Limiter) take(ctx context.Context, q question) (verdict, error) {
	o := op{verb: verbTake, n: q.cost, maxWait: q.maxWait}
	return l.run(ctx, q.key, q.policy, o, l.config.decisionTerms(ctx, 1))
}

// Peek answers as a request of cost 1 would be answered by the server, but changes nothing, whatever this node's policy.
// Remaining is as it stands.
func (l *Limiter) Peek(ctx context.Context, key string) (pawl.Decision, error) {
	return l.current.Load().Peek(ctx, key)
}

// PeekRules serves [pawl.PeekRules], in a round trip for each rule.
func (l *Limiter) PeekRules(ctx context.Context, key string, cost int64) ([]pawl.Decision, error) {
	return l.current.Load().PeekRules(ctx, key, cost)
}

// Refund gives n tokens back on the caller's word, up to a full limit, and only to the key's use under this policy.
// It does nothing if n is not positive.
// After an error it may have been applied, so calling again can refund twice. See also [FallBack].
func (l *Limiter) Refund(ctx context.Context, key string, n int64) error {
	return l.adjust(ctx, l.current.Load(), key, -max(n, 0))
}

// Charge takes n tokens whatever the balance. Later requests wait until the debt is repaid. It does nothing if n is not positive.
// See also [FallBack].
func (l *Limiter) Charge(ctx context.Context, key string, n int64) error {
	return l.adjust(ctx, l.current.Load(), key, max(n, 0))
}

// adjust charges a positive n and refunds a negative one, at the gate that is making the decisions.
func (l *Limiter) adjust(ctx context.Context, p *plan, key string, n int64) error {
	if n == 0 || len(p.policy.rules) == 0 {
		return nil
	}
	if err := l.usable(ctx); err != nil { // That is no outage.
		return err
	}
	return p.substitute().adjust(ctx, key, n, l.alter(ctx, p.policy, key, op{verb: verbCharge, n: n}))
}

// PauseUntil admits nothing for the key before t, by this node's clock. It never shortens a pause.
func (l *Limiter) PauseUntil(ctx context.Context, key string, t time.Time) error {
	return l.alter(ctx, l.current.Load().policy, key, op{verb: verbPause, n: microsUp(max(time.Until(t), 0))})
}

// Reset forgets a key on the caller's word, under every policy, with its debt, its bookings and its pause.
func (l *Limiter) Reset(ctx context.Context, key string) error {
	o := op{verb: verbReset}
	if l.hasTickets.Load() {
		o.n = 1
	}
	return l.alter(ctx, l.current.Load().policy, key, o)
}

// alter runs a verb that outdates what this node remembers of the key.
func (l *Limiter) alter(ctx context.Context, policy *compiled, key string, o op) error {
	if err := l.usable(ctx); err != nil {
		return err
	}
	key = l.redisKey(key)
	if refund := o.verb == verbGiveBack || o.verb == verbCharge && o.n < 0; l.bank != nil && !refund {
		defer l.bank.era(key).Add(1)
	}
	defer l.refusals.forget(key)
	_, err := l.run(ctx, key, policy, o, batcher.Terms{})
	return err
}

func (l *Limiter) usable(ctx context.Context) error {
	if l.user.IsClosed() {
		return ErrClosed
	}
	return ctx.Err()
}

func (l *Limiter) target(redisKey string, policy *compiled) batcher.Target {
	return batcher.Target{Script: l.scripts.limiter, Key: redisKey, Header: policy.header.at(l.date)}
}

func (l *Limiter) run(ctx context.Context, redisKey string, policy *compiled, o op, terms batcher.Terms) (verdict, error) {
	a, err := l.call(ctx, l.target(redisKey, policy), o.pack(), terms)
	if err != nil {
		return verdict{}, err
	}
	l.watch(a.Text, redisKey, policy.policy)
	return verdict{Decision: o.decision(a, policy.limit), answer: a}, nil
}

// Close hands back the prepaid permits that the node holds and the tokens of callers who have left, and waits for the calls under way.
// It gives up once Redis has answered none of those for the [Timeout]. Its error says that some tokens may have stayed spent.
// Later calls fail with [ErrClosed], and a later Close does nothing. Call it before the client's.
func (l *Limiter) Close() error {
	return l.close(func() {
		if l.bank != nil {
			l.bank.close()
		}
	})
}
