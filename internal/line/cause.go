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
	told atomic.Pointer[Cause]
	// receipt is set by the gate that is asked, before it returns.
	receipt Receipt
	// question is set if the line asks a compound for one of its waiters.
	question *question
}

// Key names the limit that one key has to itself at a remote gate.
type Key struct {
	remote *Remote
	key    string
}

// OwnKey is the Limit of a [Cause] that blames the [Key] of the request.
type OwnKey struct{}

// Cause is what a gate says about a refusal.
type Cause struct {
	// Limit names the limit that has refused, by any comparable value that no other limit has.
	Limit any
	// Headroom is the tokens that the key must leave there for others. A key with less goes first.
	Headroom   int64
	RetryAfter time.Duration
	// HasLine is set if others wait for the limit directly. Only a booking gets a turn among them.
	HasLine bool
	// Local is set by a compound for a limit of its own that can have such a line. Its Cost is that of the request there.
	Local Part
	// Within is set by a compound for a limit that lies inside one of its remote parts. It names that part.
	Within any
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

// MayListen is false only if no context has a listener.
func MayListen() bool { return everListened.Load() }

// ListenerOf returns nil unless a line is asking.
func ListenerOf(ctx context.Context) *Listener {
	if !everListened.Load() || ctx == nil {
		return nil
	}
	l, _ := ctx.Value(listenerKey{}).(*Listener)
	return l
}

// Tell records the cause of a refusal.
func (l *Listener) Tell(b Cause) { l.told.Store(&b) }

// Keep records the receipt of the answer.
func (l *Listener) Keep(r Receipt) { l.receipt = r }

// CauseOf returns the zero Cause if no gate has told of the refusal. A wrapper that gave another RetryAfter has a limit of its own.
func (l *Listener) CauseOf(d *Decision) Cause {
	if b := l.told.Load(); b != nil && b.RetryAfter == d.RetryAfter {
		return *b
	}
	return Cause{}
}
