package batcher

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// User is one limiter, quota or set of leases. It has its own timeout, and is closed on its own.
type User struct {
	batcher *Batcher
	timeout time.Duration
	// onLoss hears of each failure to give something back, as that has no caller.
	onLoss func(key string, err error)

	// callers counts the calls of Do. owed counts all else that Close waits for: posts, the requests of callers who have left, and holds.
	callers, owed atomic.Int64
	// loss is the failure of something that was owed, until a later call has been answered.
	loss atomic.Pointer[error]

	isClosed atomic.Bool
	// Once the user is closed, ended gets a value whenever a count falls, and answeredAt is the time of the latest answer.
	ended      chan struct{}
	answeredAt atomic.Int64
}

// NewUser returns one of a client's batcher. The first has that connect in the background, and load the given scripts.
func NewUser(client redis.UniversalClient, timeout time.Duration, onLoss func(key string, err error), scripts ...*Script) *User {
	b, isNew := batcherOf(client)
	b.users.Add(1)
	for seen := b.longestTimeout.Load(); seen < int64(timeout) && !b.longestTimeout.CompareAndSwap(seen, int64(timeout)); {
		seen = b.longestTimeout.Load()
	}
	if isNew {
		go b.warmUp(scripts)
	}
	return &User{batcher: b, timeout: timeout, onLoss: onLoss, ended: make(chan struct{}, 1)}
}

// Now is a monotonic clock, which the users of one client share.
func (u *User) Now() time.Duration { return u.batcher.now() }

// IsClosed reports whether Close has been called.
func (u *User) IsClosed() bool { return u.isClosed.Load() }

// Hold has Close wait until Release, as for a decision of several calls.
func (u *User) Hold() { u.owed.Add(1) }

// Release ends a Hold.
func (u *User) Release() { u.countDown(&u.owed) }

func (u *User) countDown(count *atomic.Int64) {
	count.Add(-1)
	if u.isClosed.Load() {
		select {
		case u.ended <- struct{}{}:
		default:
		}
	}
}

func (u *User) noteAnswer() {
	if u.isClosed.Load() {
		u.answeredAt.Store(int64(u.Now()))
	} else if u.loss.Load() != nil {
		u.loss.Store(nil)
	}
}

// endOwed is for a request whose caller has left. If that stood, nobody else knows of its failure. If not, it may have taken tokens.
func (u *User) endOwed(key string, err error, stands bool) {
	switch {
	case err == nil:
		u.noteAnswer()
	case stands:
		go func() {
			defer u.Release()
			u.Lose(key, fmt.Errorf("a settlement failed: %w", err))
		}()
		return
	case MayHaveRun(err):
		u.loss.Store(&err)
	}
	u.Release()
}

// Lose records the failure of something that was to be given back.
func (u *User) Lose(key string, err error) {
	u.loss.Store(&err)
	u.onLoss(key, err)
}

// Close refuses further calls but those that stand, and runs last. It then waits for all that is under way or owed, for as long as
// the server has answered one of them within the timeout. Its error says that something may not have been given back. A second call does nothing.
func (u *User) Close(last func()) error {
	if u.isClosed.Swap(true) {
		return nil
	}
	defer u.batcher.users.Add(-1)
	u.answeredAt.Store(int64(u.Now()))
	last()
	for u.callers.Load()+u.owed.Load() > 0 {
		left := time.Duration(u.answeredAt.Load()) + u.timeout - u.Now()
		if left <= 0 {
			return errors.Join(errOverdue(u.timeout), u.latestLoss())
		}
		select {
		case <-u.ended:
		case <-time.After(left):
		}
	}
	return u.latestLoss()
}

func (u *User) latestLoss() error {
	if loss := u.loss.Load(); loss != nil {
		return *loss
	}
	return nil
}

// Explain returns the error for a caller whose context has ended, and who has waited for a key since the given time.
func (u *User) Explain(ctx context.Context, key string, since time.Duration) error {
	l, _ := u.batcher.routes.laneOf(key)
	return l.explain(ctx, since)
}

// Forgo says that the caller will not make so many of the Trips that its first call for a key has announced.
func (u *User) Forgo(key string, trips int) {
	l, _ := u.batcher.routes.laneOf(key)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gauge.promise(u.Now(), -trips)
}

// GiveBack is Post for tokens that must not be sent twice. It follows a reply, so it is sent even to a server that is taken for down.
// A failure is a loss. done, unless it is nil, is called either way.
func (u *User) GiveBack(target Target, op string, done func()) {
	u.post(&post{target: target, op: op, insists: true, since: u.Now(), done: func(err error) {
		if err != nil {
			u.Lose(target.Key, fmt.Errorf("tokens were not handed back: %w", err))
		}
		if done != nil {
			done()
		}
	}})
}
