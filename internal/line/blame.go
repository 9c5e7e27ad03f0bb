package line

import (
	"context"
	"sync/atomic"
	"time"
)

// A refusal does not say which limit made it, and yet keys that wait for one limit should wait behind one question.
// So a line's question carries a [Listener] in its context, which any wrapper passes on, and pawl's gates tell that.

// Listener is the context of a question.
type Listener struct {
	context.Context
	blamed atomic.Pointer[blame]
}

type blame struct {
	limit      any
	retryAfter time.Duration
}

type listenerKey struct{}

// everListened spares the search of a context in a program that never waits on a remote gate.
var everListened atomic.Bool

func listen(ctx context.Context) *Listener {
	if !everListened.Load() {
		everListened.Store(true)
	}
	return &Listener{Context: ctx}
}

// Value makes the listener findable under contexts that are derived from it.
func (l *Listener) Value(key any) any {
	if key == (listenerKey{}) {
		return l
	}
	return l.Context.Value(key)
}

// ListenerOf returns nil unless a line is asking.
func ListenerOf(ctx context.Context) *Listener {
	if !everListened.Load() || ctx == nil {
		return nil
	}
	l, _ := ctx.Value(listenerKey{}).(*Listener)
	return l
}

// Blame names the limit that has refused, by any comparable value that no other limit has.
func (l *Listener) Blame(limit any, retryAfter time.Duration) {
	l.blamed.Store(&blame{limit, retryAfter})
}

// culprit returns the limit behind a refusal, or nil. A wrapper that gave another RetryAfter has a limit of its own.
func (l *Listener) culprit(d *Decision) any {
	if b := l.blamed.Load(); b != nil && b.retryAfter == d.RetryAfter {
		return b.limit
	}
	return nil
}
