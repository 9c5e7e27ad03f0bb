package batcher

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	firstRetry = 2 * time.Millisecond
	// longestRetries bounds the pauses of one trip, whose other calls wait meanwhile.
	longestRetries = 250 * time.Millisecond
)

// trip takes some calls to a server and back. Its steps are to get a connection and to get the reply, and both again for
// each further exchange. Every step has the whole timeout, as a new connection to a distant server takes several round trips.
type trip struct {
	batcher *Batcher
	// overdue is called, on another goroutine, if a step takes too long.
	overdue func(error)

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
	// connecting is how long it took to get the first connection.
	connecting time.Duration
	// inTime is false if overdue has been called.
	inTime bool
}

// travel sends the calls and delivers their answers. If retries is set, it tries again for a moment when the server is not ready.
func (t *trip) travel(ctx context.Context, client redis.UniversalClient, keys []*keyBatch, retries bool) (o outcome) {
	b := t.batcher
	t.mu.Lock()
	begunAt := b.Now()
	t.stepAt, t.watchdog = begunAt, time.AfterFunc(b.timeout, t.watch)
	t.mu.Unlock()

	runs := t.arrange(keys, len(keys) > 1 && b.keyspace.isWhole(keys[0].Key))
	for again, pause := runs, firstRetry; len(again) > 0; {
		exchange(ctx, client, again)
		var over bool
		o.roundTrip, over = t.nextStep()
		retry := retries && pause <= min(longestRetries, b.timeout/4)/2 && slices.ContainsFunc(again, (*run).mayRetry)
		if over || !retry && !slices.ContainsFunc(again, (*run).lacksScript) {
			break
		}
		again = slices.DeleteFunc(slices.Clone(again), func(r *run) bool { return !r.lacksScript() && (!retry || !r.mayRetry()) })
		for _, r := range again {
			r.inFull = r.inFull || r.lacksScript()
		}
		if retry {
			b.routes.refresh()
			time.Sleep(pause)
			pause *= 2
		}
	}

	t.mu.Lock()
	o.inTime, o.connecting, t.over = !t.over, t.sentAt-begunAt, true
	t.watchdog.Stop()
	t.mu.Unlock()

	replied := false
	for _, r := range runs {
		err := r.deliver()
		o.served, replied = o.served || err == nil, replied || err == nil || isReply(err)
		if err != nil {
			o.silence = err
		}
		if err != nil && len(r.keys) > 1 && !r.mayRetry() && isReply(err) {
			b.keyspace.doubt()
		}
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
		t.sending, t.stepAt = true, t.batcher.Now()
		t.sentAt = cmp.Or(t.sentAt, t.stepAt)
	}
	return !t.over
}

func (t *trip) firstSent() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sentAt
}

// nextStep returns how long the step took that has just ended.
func (t *trip) nextStep() (took time.Duration, over bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.batcher.Now()
	took, t.stepAt, t.sending = now-t.stepAt, now, false
	return took, t.over
}

func (t *trip) watch() {
	timeout := t.batcher.timeout
	t.mu.Lock()
	left := timeout - (t.batcher.Now() - t.stepAt)
	isOverdue := !t.over && left <= 0
	if !t.over && left > 0 {
		t.watchdog.Reset(left)
	}
	t.over = t.over || isOverdue
	t.mu.Unlock()
	if isOverdue {
		t.overdue(fmt.Errorf("no reply within %v: %w", timeout, os.ErrDeadlineExceeded))
	}
}
