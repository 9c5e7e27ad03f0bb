package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/layers"
)

// scope is the context of a request that a flow has seen. It has what a handler needs of the verdict, in as few bytes as can be.
type scope struct {
	context.Context
	// names are those of the flow's rates, or nil for rules, which can have any.
	names  *[]string
	ticket layers.Kept
	// A request that has been admitted by rates alone has a keptCheck for each check of the ticket, from first on. Any other has whole.
	first *keptCheck
	whole *keptWhole
}

type keptCheck struct {
	limit *Limit
	key   string
}

type keptWhole struct {
	spill
	decision pawl.Decision
	refuser  int
}

type scopeKey struct{}

// Value makes the scope findable under contexts that are derived from it.
func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// Context returns the context for the handler or the hooks of a request, in which [OutcomeOf], [Refusal] and [Settle] find its verdict.
func (f *Flow[R]) Context(ctx context.Context, v *Verdict) context.Context {
	ctx, _ = ContextAnd[struct{}](ctx, f, v)
	return ctx
}

// ContextAnd is [Flow.Context] and new(T) in one allocation, for an adapter that has to copy its request.
func ContextAnd[T, R any](ctx context.Context, f *Flow[R], v *Verdict) (context.Context, *T) {
	both := new(struct {
		own   T
		scope scope
	})
	both.scope.Context, both.scope.names = ctx, f.names
	both.scope.keep(v)
	return &both.scope, &both.own
}

func (s *scope) keep(v *Verdict) {
	s.ticket = layers.Of(&v.ticket).Keep()
	entries := v.entries()
	if !v.Allowed || v.sideCount > 0 {
		s.whole = &keptWhole{spill{slices.Clone(entries), slices.Clone(v.sides())}, v.Decision, v.refuser}
		return
	}
	checks := make([]keptCheck, len(entries))
	for i := range entries {
		checks[i] = keptCheck{entries[i].Limit, entries[i].Key}
	}
	s.first = unsafe.SliceData(checks)
}

// verdict returns a copy of the one that was kept. It is inlined, so that lies on the caller's stack.
func (s *scope) verdict() *Verdict { return s.restore(new(Verdict)) }

func (s *scope) restore(v *Verdict) *Verdict {
	ticket := layers.Of(&v.ticket)
	s.ticket.Restore(ticket)
	if w := s.whole; w != nil {
		v.spill, v.Decision, v.refuser = &w.spill, w.decision, w.refuser
		return v
	}
	v.Allowed, v.entryCount = true, ticket.Checks()
	if v.entryCount > len(v.fewEntries) {
		v.spill = &spill{entries: make([]entry, v.entryCount)}
	}
	for i, c := range unsafe.Slice(s.first, ticket.Checks()) {
		v.entries()[i] = entry{Claim{Limit: c.limit, Key: c.key, Cost: ticket.CostOf(i)}, int32(i), -1}
	}
	return v
}

// scopes yields those of a context, the innermost first.
func scopes(ctx context.Context) func(yield func(*scope) bool) {
	return func(yield func(*scope) bool) {
		s, _ := ctx.Value(scopeKey{}).(*scope)
		for s != nil && yield(s) {
			s, _ = s.Context.Value(scopeKey{}).(*scope)
		}
	}
}

// hasRate reports whether a name is that of one of the scope's rates. A layer that was skipped counts.
func (s *scope) hasRate(v *Verdict, name string) bool {
	if s.names != nil {
		return slices.Contains(*s.names, name)
	}
	return slices.ContainsFunc(v.entries(), func(e entry) bool { return e.Limit.Name == name && e.Limit.Places == nil })
}

// OutcomeOf returns what the innermost limit of a name has decided, given a request's context.
// ok is false if there is no such limit, or it was not asked.
func OutcomeOf(ctx context.Context, name string) (o Outcome, ok bool) {
	name = strings.TrimSpace(name)
	for s := range scopes(ctx) {
		v := s.verdict()
		for o := range v.Outcomes {
			if o.Name == name {
				return o, true
			}
		}
		if s.hasRate(v, name) {
			break
		}
	}
	return Outcome{}, false
}

// Refusal returns the outcome that has refused a request at the innermost flow, if one has.
func Refusal(ctx context.Context) (o Outcome, ok bool) {
	for s := range scopes(ctx) {
		return s.verdict().Refusal()
	}
	return Outcome{}, false
}

// Settle is [pawl.Ticket.Settle] for a request's context. It works after the client has left, and after the handler has returned.
//
// It reaches the innermost rate of the given name, and at every flow the rules that take their cost from the attribute of that name.
// It does nothing at a limit that was not charged: one that was skipped, or in a dry run that would have refused.
// A name that no rate has is an error, unless the request has come through rules, which can change without the program.
func Settle(ctx context.Context, name string, actual int64) (err error) {
	name = strings.TrimSpace(name)
	found, mayBeUnknown := false, false
	for s := range scopes(ctx) {
		v := s.verdict()
		byName := !found && s.hasRate(v, name)
		found, mayBeUnknown = found || byName, mayBeUnknown || s.names == nil
		if v.Allowed {
			chosen := func(l *Limit) bool { return byName && l.Name == name || l.CostName == name && name != "" }
			err = errors.Join(err, v.settle(context.WithoutCancel(ctx), actual, chosen))
		}
	}
	if !found && !mayBeUnknown {
		return fmt.Errorf("%w settlement: the request has not come through a rate that has %.40q as its option Name", pawl.ErrInvalid, name)
	}
	return err
}

// IsInside reports whether a context has come through any flow.
func IsInside(ctx context.Context) bool { return ctx.Value(scopeKey{}) != nil }

// CancelInnermost is [Verdict.Cancel] at so many of the flows that a context has come through.
// It is for a flow that has turned the request away, and knows that no work lies between itself and those.
func CancelInnermost(ctx context.Context, flows int) {
	for s := range scopes(ctx) {
		if flows == 0 {
			return
		}
		s.verdict().Cancel(ctx)
		flows--
	}
}
