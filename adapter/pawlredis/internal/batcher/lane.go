package batcher

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// So many round trips are under way at once. For a near server, that is so that it has work while the client reads replies.
	// For a distant one, they leave at even gaps, and a call waits for one gap at most.
	nearSenders, distantSenders = 4, 8
	// near is the longest round trip of a near server. A gap below shortestGap is not worth a timer.
	near, shortestGap = time.Millisecond, time.Millisecond
	// ownWeight is how much more a key's own requests count against it than those of others, so that its flood is refused first.
	ownWeight = 4 * distantSenders
)

// lane carries the calls for one server, so that a dead one delays no other's.
//
// All calls that wait form one batch, however many they are, and the next free sender takes it whole.
// So the calls that a lane can carry in a second do not depend on the round trip.
type lane struct {
	batcher *Batcher

	mu sync.Mutex
	// pending is the batch that has not left, or nil.
	pending *batch
	// underWay is the batches that have left and not ended, oldest first.
	underWay []*batch
	senders  int
	connections
	// fetching is set while a sender is on its way to take pending.
	fetching bool
	gauge    gauge
	// lastSize is the number of keys in the batch that left last, and a guess at the next. shared is set if it had several calls.
	lastSize int
	shared   bool
	leftAt   time.Duration
	health
}

// newLane is given the client of the server, if that is known.
func (b *Batcher) newLane(server *redis.Client) *lane {
	return &lane{batcher: b, connections: connections{server: server, usable: 1}}
}

// enqueue puts a call in the next batch, unless that would not be answered within the time left.
func (l *lane) enqueue(ctx context.Context, target *Target, op string, now, left time.Duration, terms *Terms) (*batch, *request, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down != nil && !terms.posted {
		l.refusedAt = now
		return nil, nil, l.down
	}
	k, r := l.pending.find(target, op)
	if !l.hasRoom(k, r, now, left) {
		if !l.isServing(now, now-min(left, l.batcher.timeout), true) {
			return nil, nil, errSilent
		}
		if l.senders == 0 { // Nothing else would correct the gauge.
			l.measure(target.Key)
		}
		return nil, nil, ErrBusy
	}
	if l.pending == nil {
		l.pending = &batch{keys: make([]*keyBatch, 0, l.lastSize), values: ctx, done: make(chan struct{})}
		if !l.callSender(target.Key) {
			l.pending = nil
			return nil, nil, ErrClosed
		}
	}
	b := l.pending
	if r == nil || terms.Leads {
		b.requests++
		l.gauge.outstanding++
		l.gauge.promise(now, terms.announces())
	}
	switch {
	case k == nil:
		r = b.addKey(l, target, op)
	case r == nil:
		r = k.addRequest(op)
	case terms.Leads:
		b.placeholders++
	}
	b.calls++
	l.gauge.calls++
	r.join()
	return b, r, nil
}

// hasRoom is given what the pending batch has for the call already.
func (l *lane) hasRoom(k *keyBatch, r *request, now, left time.Duration) bool {
	g, ahead := &l.gauge, 0
	if k != nil && r == nil {
		ahead = ownWeight * len(k.byOp)
	}
	switch {
	case r == nil && g.outstanding >= maxOutstanding:
		return false
	case g.outstanding+ahead <= light:
		return g.roundTrip <= left
	}
	// A call waits until the next batch may leave. Its later trips wait too, so count at least the gap of a lane with all its connections.
	away := g.roundTrip + max(min(l.gap(), g.roundTrip/distantSenders), l.leftAt+l.gap()-now)
	backlog := g.backlog(now, l.overlap()) + time.Duration(ahead)*g.cost(now)
	if r == nil {
		// A call that adds work lets the backlog take half of the time that there is. The other half is for what the gauge gets wrong.
		backlog *= 2
	}
	return away+backlog <= left
}

// gap returns the least time between two batches that are under way together.
func (l *lane) gap() time.Duration {
	if l.gauge.roundTrip < distantSenders*shortestGap {
		return 0
	}
	return l.gauge.roundTrip / time.Duration(l.usable)
}

// overlap returns the part of a call's time on the wire in which the server can work on other batches. With one connection there is none.
func (l *lane) overlap() time.Duration {
	if l.gap() == 0 {
		return l.gauge.roundTrip
	}
	most := l.gauge.roundTrip + l.gauge.roundTrip/distantSenders
	return most * time.Duration(l.usable-1) / (distantSenders - 1)
}

func (l *lane) mostSenders() int {
	switch {
	case 0 < l.gauge.roundTrip && l.gauge.roundTrip <= near:
		return nearSenders
	case l.gap() > 0:
		return l.usable
	}
	return distantSenders
}

// callSender sees to it that a sender will take the pending batch. It reports false if there is none, and the batcher is closed.
func (l *lane) callSender(key string) bool {
	if l.gap() > 0 && len(l.underWay) >= l.usable {
		l.connect(key)
	}
	if !l.fetching && l.senders < l.mostSenders() && l.batcher.start(l.sendAll) {
		l.senders++
		l.fetching = true
	}
	return l.senders > 0
}

// sendAll is a sender. It calls finished when it has no more to do, or is given up on.
func (l *lane) sendAll(finished func()) {
	growStack(0)
	for b := l.next(true); b != nil; b = l.next(false) {
		key := b.keys[0].Key
		t := &b.trip
		t.overdue = func(err error) {
			l.giveUp(b, key, err)
			finished()
		}
		ctx := context.Background()
		if b.calls == 1 {
			ctx = context.WithoutCancel(b.values)
		}
		o := outcome{inTime: true}
		keys := b.pack()
		if len(keys) > 0 {
			o = t.travel(ctx, l.batcher.client, keys, l.isReady())
		}
		if !o.inTime {
			l.noteLate(&o)
			return
		}
		l.complete(b, key, &o, len(keys) > 0)
	}
	finished()
}

// growStack gives a new goroutine the stack that the client needs, while there is little to copy. Growing it in steps, deep in
// the client, took a tenth of the CPU of a lone call. The index keeps the compiler from dropping the frame.
//
//go:noinline
func growStack(index int) byte {
	var frame [12 << 10]byte
	return frame[index]
}

// next returns the batch for a sender, once that may leave, or nil if the sender is to end.
func (l *lane) next(isNew bool) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !isNew && (l.fetching || l.senders > l.mostSenders()) {
		l.senders--
		return nil
	}
	l.fetching = true
	pause := l.leftAt + l.gap() - l.batcher.Now()
	if l.senders > 1 && pause > 0 && l.pending != nil {
		l.mu.Unlock()
		time.Sleep(pause)
		l.mu.Lock()
	} else if l.shared || l.senders > 1 {
		// The callers that a batch has just woken may be about to ask again. Without this, the first would be sent alone.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	b, now := l.pending, l.batcher.Now()
	l.pending, l.fetching = nil, false
	if b == nil {
		l.senders--
		return nil
	}
	b.leftAt, b.load, b.backlog = now, l.gauge.outstanding, l.gauge.overdue(now, l.underWay)+b.requests
	if l.gauge.roundTrip > near {
		b.handedOut = l.handedOut()
	}
	b.trip.batcher, l.underWay = l.batcher, append(l.underWay, b)
	if l.gauge.roundTrip > 0 && l.gap() == 0 {
		// Each batch under way has a connection. The lane keeps them if this near server slows down so much that it counts as distant.
		l.usable = max(l.usable, min(len(l.underWay), distantSenders))
	}
	l.leftAt, l.lastSize, l.shared = now, len(b.keys), b.calls > 1
	return b
}

// complete ends a batch whose trip has, or that nobody waited for any more.
func (l *lane) complete(b *batch, key string, o *outcome, sent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(b, o.silence)
	if o.served {
		l.gauge.observe(b, l.batcher.Now(), o.roundTrip)
		l.noteConnecting(b, o.connecting)
	}
	if sent {
		l.noteOutcome(key, o)
	}
}

// noteLate takes the outcome of a batch that has been given up on. Its reply still shows that the server is at work.
func (l *lane) noteLate(o *outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if o.served && l.gauge.servedAt != 0 {
		l.gauge.servedAt = l.batcher.Now()
	}
}

// giveUp ends a batch that is overdue, and its sender.
func (l *lane) giveUp(b *batch, key string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.senders--
	if now := l.batcher.Now(); l.gauge.servedAt == 0 && now >= l.gauge.excusedUntil(b) || !l.isServing(now, now-l.batcher.timeout, false) {
		l.end(b, err)
		l.markDown(key, err)
	} else { // Other batches are getting through, or this was too much to ask. So there is no outage yet.
		l.gauge.noteBusy(b, now, l.batcher.timeout)
		l.end(b, &lateError{err})
		l.measure(key) // A server takes turns between connections, so one that is merely slow answers that.
	}
	if l.pending != nil && !l.callSender(key) {
		l.failPending(ErrClosed)
	}
}

func (l *lane) end(b *batch, err error) {
	b.err = err
	l.underWay = slices.DeleteFunc(l.underWay, func(other *batch) bool { return other == b })
	l.gauge.outstanding -= b.requests
	l.gauge.calls -= b.calls
	close(b.done)
}

func (l *lane) failPending(err error) {
	if l.pending != nil {
		l.end(l.pending, err)
		l.pending = nil
	}
}
