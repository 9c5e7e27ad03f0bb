package layers

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/once"
)

// This file waits for a request's layers.
//
// If all are local limiters, the request waits as a joint of them does, and the line gives it the receipts with its permit.
// Otherwise it is a line.Compound: a gate that can only be asked, and whose every answer is a ticket.
//
// A line knows a request by one cost. That is the greatest of its layers', and those with another count as having a fixed one.
// So requests for one token of one limit and any number of another are alike, wait in order, and can use each other's permits.

// Wait is Decide for a caller who can wait. It also returns how the wait has ended. opsOf gives the gate of a check.
func (t *Ticket) Wait(ctx context.Context, maxWait time.Duration, opsOf func(check int) gate.Ops, d *limiter.Decision) (refuser int, result line.Result) {
	layers := t.layers()
	switch {
	case t.negative > 0 || t.checks == 0:
		t.admitted = t.checks == 0
	case t.remotes() != nil || hasQuota(layers):
		result = t.waitAsCompound(ctx, maxWait, opsOf)
	case !t.tryLocal():
		result = limiter.Wait(ctx, layers, maxWait)
		t.admitted = result.Allowed
	}
	if t.admitted {
		t.settled = once.New(t.Checks())
	}
	if !result.HasDecision() {
		return -1, result
	}
	refuser = t.whole(d)
	if !t.admitted && refuser < 0 { // The line has refused it without asking.
		*d = result.Decision
	}
	waited := result.Delay
	result.Decision = *d
	result.Delay = waited
	return refuser, result
}

func hasQuota(layers []limiter.Layer) bool {
	for i := range layers {
		if layers[i].IsOfQuota() {
			return true
		}
	}
	return false
}

// tryLocal decides on the local layers now, unless a line is in the way. It reports whether waiting would not change the answer.
func (t *Ticket) tryLocal() (final bool) {
	var d limiter.Decision
	if limiter.Try(t.layers(), true) {
		limiter.Fold(t.layers(), &d)
	}
	t.admitted = d.Allowed
	return d.IsFinal()
}

// compoundName is equal for requests that are alike.
type compoundName string

func (t *Ticket) waitAsCompound(ctx context.Context, maxWait time.Duration, opsOf func(check int) gate.Ops) line.Result {
	mayTry := t.remotes() == nil
	for check := 0; check < t.Checks() && mayTry; check++ {
		ops := opsOf(check)
		mayTry = isIdle(&ops)
	}
	if mayTry && t.tryLocal() {
		return line.Result{}
	}
	var parts line.Compound
	for check := range t.Checks() {
		connect(&parts, new(opsOf(check)))
	}
	cost, template := t.greatestCost(), t.clone()
	lines := line.RemoteOf(t.name(cost), func(any) line.Asking {
		a := asking(parts, func(_ string, asked int64) (*Ticket, error) { return template.atCost(cost, asked), nil })
		if remotes := template.remotes(); len(remotes) == 1 && len(template.layers()) == 0 && remotes[0].fixed == 0 {
			a.Policy = remotes[0].adapt(remotes[0].bare).Policy // With no other limit to wait for, its policy tells how long the line will take.
		}
		return a
	})
	result := lines.Wait(line.Call{Context: ctx, Cost: cost, MaxWait: maxWait}, "")
	if answered, ok := result.Receipt.(*Ticket); ok {
		*t = *answered
	} else {
		*t = *template.atCost(cost, cost)
	}
	return result
}

// isIdle reports whether nobody waits at a part of a gate that can only be asked.
func isIdle(ops *gate.Ops) bool {
	for i := range ops.Parts {
		if !isIdle(&ops.Parts[i].Ops) {
			return false
		}
	}
	return ops.Parts != nil || ops.Store != nil || ops.Remote().IsIdle()
}

// connect adds the lines of a gate to those of a compound.
func connect(c *line.Compound, ops *gate.Ops) {
	switch {
	case ops.Parts != nil:
		for i := range ops.Parts {
			connect(c, &ops.Parts[i].Ops)
		}
	case ops.Store != nil:
		c.Hubs = append(c.Hubs, limiter.HubOf(ops.Store))
	default:
		c.Remotes = append(c.Remotes, ops.Remote())
	}
}

func (t *Ticket) greatestCost() int64 {
	cost := limiter.GreatestCost(t.layers())
	for _, r := range t.remotes() {
		if r.fixed == 0 {
			cost = max(cost, r.Cost)
		}
	}
	return cost
}

// fixedAt returns a layer's cost, or 0 if that is the one by which its request waits.
func fixedAt(cost, own, fixed int64) int64 {
	if fixed == 0 && own == cost {
		return 0
	}
	return own
}

// name returns that of a request that waits by the given cost. It has addresses, which the compound's ticket keeps in use.
func (t *Ticket) name(cost int64) compoundName {
	var name []byte
	for _, l := range t.layers() {
		name = l.AppendName(append(name, 'l', l.Check, byte(l.Terms)), fixedAt(cost, l.Cost, l.FixedCost()))
	}
	for _, r := range t.remotes() {
		name = binary.AppendVarint(append(name, 'r', byte(r.check)), fixedAt(cost, r.Cost, r.fixed))
		name = fmt.Appendf(name, "%d %q %q", r.fixed, line.Identify(r.Gate), r.Key)
	}
	return compoundName(name)
}

// clone returns a copy that shares no memory, and has no outcomes.
func (t *Ticket) clone() *Ticket {
	c := new(*t)
	if t.spill != nil {
		c.spill = &spill{slices.Clone(t.spill.many), slices.Clone(t.spill.remotes)}
	}
	layers := c.layers()
	for i := range layers {
		layers[i].Undecide()
	}
	return c
}

// atCost returns a clone of a request that waits by the cost from, for one that is alike and waits by the cost to.
func (t *Ticket) atCost(from, to int64) *Ticket {
	c := t.clone()
	layers, remotes := c.layers(), c.remotes()
	for i := range layers {
		if l := &layers[i]; fixedAt(from, l.Cost, l.FixedCost()) == 0 {
			l.Cost = to
		}
	}
	for i := range remotes {
		if r := &remotes[i]; fixedAt(from, r.Cost, r.fixed) == 0 {
			r.Cost = to
		}
	}
	return c
}

// asking returns the means to ask a compound, whose requests newTicket makes.
func asking(parts line.Compound, newTicket func(key string, cost int64) (*Ticket, error)) line.Asking {
	var refused atomic.Pointer[Ticket]
	answer := func(ctx context.Context, key string, cost int64, decide func(*Ticket) (bool, error)) (d limiter.Decision, _ error) {
		t, err := newTicket(key, cost)
		if err != nil {
			return d, err
		}
		if t.negative == 0 {
			_, err = decide(t)
		}
		if err != nil {
			return d, err
		}
		if refuser := t.whole(&d); refuser >= 0 {
			t.blame(ctx, &d, true)
			if slices.ContainsFunc(t.remotes(), remote.hasToldLimit) {
				refused.Store(t)
			}
		}
		if listener := line.ListenerOf(ctx); listener != nil {
			listener.Keep(t)
		}
		return d, nil
	}
	parts.Look = func(ctx context.Context, key string, cost int64) (limiter.Decision, error) {
		return answer(ctx, key, cost, func(t *Ticket) (bool, error) { return t.look(ctx, t.layers(), t.steps(ctx, noTurn)) })
	}
	parts.Exceeds = func(key string, cost int64) bool {
		last := refused.Load()
		if last == nil {
			return false
		}
		t, err := newTicket(key, cost)
		return err == nil && t.exceedsLimitOf(last)
	}
	parts.Limits = func(key string) (limits []line.Cause) {
		t, err := newTicket(key, 1)
		if err != nil {
			return nil // The question will fail in the same way.
		}
		for _, l := range t.layers() {
			limits = append(limits, l.Cause())
		}
		for _, r := range t.remotes() {
			limits = append(limits, line.Cause{Limit: r.name()})
		}
		return limits
	}
	ask := func(ctx context.Context, key string, cost int64, maxWait time.Duration) (limiter.Decision, error) {
		return answer(ctx, key, cost, func(t *Ticket) (_ bool, err error) {
			t.admitted, err = t.decideInTurn(ctx, maxWait)
			return t.admitted, err
		})
	}
	return line.Asking{Compound: &parts, Ask: ask, AskForReceipt: ask}
}

// hasToldLimit reports whether the layer cannot be looked at, and has given its Limit in an answer.
func (r remote) hasToldLimit() bool { return r.asked && r.decision.Limit > 0 && !r.backend.CanLook() }

// exceedsLimitOf reports whether a cost is above a limit that was told to an earlier request of the same gates.
func (t *Ticket) exceedsLimitOf(earlier *Ticket) bool {
	for _, r := range t.remotes() {
		for _, e := range earlier.remotes() {
			if e.hasToldLimit() && r.Cost > e.decision.Limit && r.Key == e.Key && misuse.Same(r.Gate, e.Gate) {
				return true
			}
		}
	}
	return false
}

// decideInTurn is decideInSteps for a request that can wait so long for its turn. It stands in line at the local limits where others wait,
// or take the tokens. Those are charged first, as nothing else could pass their lines, and get the tokens back if another layer then refuses.
func (t *Ticket) decideInTurn(ctx context.Context, patience time.Duration) (admitted bool, err error) {
	layers, turn := t.layers(), turn{line.StandingOf(ctx), patience}
	var busy, others []limiter.Layer
	var isBusy uint64
	for i, l := range layers {
		if patience > 0 && !turn.Insists() && !l.IsOfQuota() && (l.HasLine() || turn.StandsAt(l.Cause().Limit)) {
			busy, isBusy = append(busy, l), isBusy|1<<i
		} else {
			others = append(others, l)
		}
	}
	if busy == nil {
		return t.decideInSteps(ctx, layers, turn)
	}
	admitted, err = t.look(ctx, others, t.steps(ctx, noTurn))
	if admitted {
		result := limiter.Wait(ctx, busy, patience)
		admitted = result.Allowed
		if !result.HasDecision() {
			err = result.Err
		}
	}
	if admitted {
		admitted, err = t.decideInSteps(ctx, others, noTurn)
		if !admitted {
			limiter.GiveBack(busy)
		}
	}
	for i := range layers {
		if isBusy>>i&1 != 0 {
			layers[i], busy = busy[0], busy[1:]
		} else {
			layers[i], others = others[0], others[1:]
		}
	}
	return admitted, err
}

// name is that of the layer's limit in a line.Cause.
func (r *remote) name() line.Key { return line.RemoteOf(r.bare, r.adapt).Key(r.Key) }

// blame names the limit whose refusal is d, if a line is asking. direct is set if that line knows the request as a compound.
func (t *Ticket) blame(ctx context.Context, d *limiter.Decision, direct bool) {
	listener := line.ListenerOf(ctx)
	if listener == nil {
		return
	}
	for _, l := range t.layers() {
		own := limiter.Unbounded
		if l.IsDecided() {
			l.Describe(&own)
		}
		if !own.Allowed && own.RetryAfter == d.RetryAfter {
			cause := l.Cause()
			cause.RetryAfter = d.RetryAfter
			if direct && !l.IsOfQuota() {
				cause.Local = l.Part()
			}
			listener.Tell(cause)
			return
		}
	}
	for _, r := range t.remotes() {
		if r.asked && !r.decision.Allowed && r.decision.RetryAfter == d.RetryAfter {
			cause := listener.CauseOf(d)
			if cause.Limit == nil || cause.Limit == (line.OwnKey{}) {
				cause = line.Cause{Limit: r.name(), RetryAfter: d.RetryAfter}
			} else { // The gate has a limit inside it that others share.
				cause.Within = r.name()
			}
			listener.Tell(cause)
			return
		}
	}
}
