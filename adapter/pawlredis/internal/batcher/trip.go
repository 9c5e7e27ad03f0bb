package batcher

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// trip takes some calls to a server and back. Its steps are to get a connection and to get the reply, and both again for
// each further exchange. Every step has the whole timeout, as a new connection to a distant server takes several round trips.
type trip struct {
	batcher *Batcher
	// overdue is called, on another goroutine, if a step takes too long.
	overdue func()
	// isProbe is set if the scripts are sent in full at once, each on its own.
	isProbe bool

	mu       sync.Mutex
	watchdog *time.Timer
	// stepAt is when the step began, and sentAt when the first to get a reply did, or 0.
	stepAt, sentAt time.Duration
	// sending is set once the step is to get the reply. over is set when the trip has ended or is overdue.
	sending, over bool
}

// outcome is how a trip went.
type outcome struct {
	// silence is set if the server gave no reply at all.
	silence error
	// served is set if a script ran, and roundTrip is then the time from sending the last exchange to its reply.
	served    bool
	roundTrip time.Duration
	// inTime is false if overdue has been called.
	inTime bool
}

// travel sends the calls and delivers their answers. It sends a script in full if the server lacks it.
func (t *trip) travel(ctx context.Context, client redis.UniversalClient, keys []*keyBatch) (o outcome) {
	b := t.batcher
	t.mu.Lock()
	t.stepAt, t.watchdog = b.now(), time.AfterFunc(b.timeout(), t.watch)
	t.mu.Unlock()

	runs := t.arrange(keys, len(keys) > 1 && !t.isProbe && b.keyspace.isWhole(keys[0].Key))
	for again, over := runs, false; len(again) > 0 && !over; {
		exchange(ctx, client, again)
		o.roundTrip, over = t.nextStep()
		again = lackingScripts(again)
	}

	t.mu.Lock()
	o.inTime, t.over = !t.over, true
	t.watchdog.Stop()
	t.mu.Unlock()

	replied, isUnready := false, false
	for _, r := range runs {
		err := r.deliver()
		o.served, replied = o.served || err == nil, replied || err == nil || isReply(err)
		switch {
		case err == nil:
		case !isReply(err):
			o.silence = err
		case isNotNow(err):
			isUnready = true
		case len(r.keys) > 1:
			b.keyspace.doubt()
		}
	}
	if isUnready {
		b.routes.refresh()
	}
	if replied {
		o.silence = nil
	}
	return o
}

// noteSending reports whether the calls are still wanted.
func (t *trip) noteSending() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.sending {
		t.sending, t.stepAt = true, t.batcher.now()
		t.sentAt = cmp.Or(t.sentAt, t.stepAt)
	}
	return !t.over
}

func (t *trip) firstSent() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sentAt
}

func (t *trip) stepBegan() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stepAt
}

// nextStep returns how long the step took that has just ended.
func (t *trip) nextStep() (took time.Duration, over bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.batcher.now()
	took, t.stepAt, t.sending = now-t.stepAt, now, false
	return took, t.over
}

func (t *trip) watch() {
	timeout := t.batcher.timeout()
	t.mu.Lock()
	left := timeout - (t.batcher.now() - t.stepAt)
	isOverdue := !t.over && left <= 0
	if !t.over && left > 0 {
		t.watchdog.Reset(left)
	}
	t.over = t.over || isOverdue
	t.mu.Unlock()
	if isOverdue {
		t.overdue()
	}
}
