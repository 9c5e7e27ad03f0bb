package limiter

import (
	"context"
	"time"

	"github.com/pawl/pawl/internal/line"
)

// Decision converts to pawl.Decision.
type Decision = line.Decision

// Request converts to pawl.Request.
type Request struct {
	Key     string
	Cost    int64
	MaxWait time.Duration
}

// Tokens returns the request's cost, of which 0 means 1.
func (r *Request) Tokens() int64 {
	if r.Cost == 0 {
		return 1
	}
	return r.Cost
}

// Hooks is pawl.Hooks. Both are the user's code, so no state may be held while they run.
type Hooks struct {
	Key     func(key string) string
	Observe func(context.Context, Request, Decision, error)
}

// KeyFor returns the key to ask for in place of a request's.
func (h Hooks) KeyFor(key string) string {
	if h.Key == nil {
		return key
	}
	return h.Key(key)
}

// Tell calls Observe, if there is one.
func (h Hooks) Tell(ctx context.Context, r Request, d Decision, err error) {
	if h.Observe != nil {
		h.Observe(ctx, r, d, err)
	}
}

// Inside returns the hooks of a gate inside one more wrapper. Their Observe takes the key that the outer wrapper is given.
func (h Hooks) Inside(outer Hooks) Hooks {
	if outer.Key == nil && outer.Observe == nil {
		return h
	}
	both := h
	if outer.Key != nil {
		both.Key = func(key string) string { return h.KeyFor(outer.Key(key)) }
	}
	if outer.Observe != nil || h.Observe != nil {
		both.Observe = func(ctx context.Context, r Request, d Decision, err error) {
			r.Key = outer.KeyFor(r.Key)
			h.Tell(ctx, r, d, err)
			outer.Tell(ctx, r, d, err)
		}
	}
	return both
}
