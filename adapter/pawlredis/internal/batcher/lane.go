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
	// near is the longest round trip of a near server. A gap below shortestGap is not worth a timer.
	near, shortestGap = time.Millisecond, time.Millisecond
	// ownWeight is how much more a key's own requests count against it than those of others, so that its flood is refused first.
	ownWeight = 4 * distantSenders
)

// lane carries the calls for one server, so that a dead one delays no other's.
//
// All calls that wait form one batch, however many they are, and the next free sender takes it whole.
// So the calls that a lane can carry in a second depend neither on the round trip, nor on how many limits make them.
type lane struct {
	batcher *Batcher

	mu sync.Mutex
	// bypass takes the calls of quiet users past the flood of another. A server takes turns between connections, so they do not wait for that.
	main, bypass track
	// underWay is the batches that have left and not ended, oldest first.
	underWay []*batch
	connections
	gauge gauge
	health
}

// track is a succession of batches.
type track struct {
	// pending is the batch that has not left, or nil.
	pending *batch
	senders int
	// isFetching is set while a sender is on its way to take pending.
	isFetching bool
	// outstanding counts the requests that have not been answered.
	outstanding int
	// lastSize is the number of keys in the batch that left last, and a guess at the next. wasShared is set if it had several calls.
	lastSize  int
	wasShared bool
	leftAt    time.Duration
}

// newLane is given the client of the server, if that is known.
func (b *Batcher) newLane(server redis.UniversalClient) *lane {
	return &lane{batcher: b, connections: connectionsOf(server)}
}

// enqueue puts a call in the next batch, unless that would not be answered in time.
func (l *lane) enqueue(ctx context.Context, c *call) (*batch, *request, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refuseIfDown(c); err != nil {
		return nil, nil, err
	}
	t := l.trackFor(c)
	k, r := t.pending.find(c)
	if !l.hasRoom(t, k, r, c) {
		if l.isSilent(c.now, 2*min(c.left, c.user.timeout)) {
			return nil, nil, errSilent
		}
		if l.main.senders == 0 { // Nothing else would correct the gauge.
			l.measure(c.target.Key)
		}
		return nil, nil, ErrBusy
	}
	if t.pending == nil {
		t.pending = &batch{track: t, keys: make([]*keyBatch, 0, t.lastSize), values: ctx, done: make(chan struct{})}
		l.callSender(t, c.target.Key)
	}
	b := t.pending
	if r == nil || c.Leads {
		b.requests++
		t.outstanding++
		l.gauge.outstanding++
		l.gauge.promise(c.now, c.announces())
	}
	switch {
	case k == nil:
		r = b.addKey(c.user, c.target, c.op)
	case r == nil:
		r = k.addRequest(c.op)
	case c.Leads:
		b.placeholders++
	}
	b.calls++
	r.join()
	if p := c.post; p != nil {
		p.request, b.posts = r, append(b.posts, p)
		if len(b.posts) == 1 {
			go l.awaitPosts(b)
		}
	}
	return b, r, nil
}

func (l *lane) refuseIfDown(c *call) error {
	switch {
	case c.post != nil && c.post.insists:
	case l.down != nil:
		l.refusedAt = c.now
		return l.down
	case c.user.timeout < l.batcher.timeout() && l.isDownFor(c.now, c.user.timeout):
		return errSilent
	}
	return nil
}

// trackFor chooses the bypass for a user who has little part in a backlog. It does not ask how long that is, as the gauge learns of a flood only from its first replies.
func (l *lane) trackFor(c *call) *track {
	g := &l.gauge
	if g.outstanding > light && c.post == nil && l.bypass.outstanding < light && int(c.user.callers.Load()) <= min(light, g.outstanding/8) {
		return &l.bypass
	}
	return &l.main
}

// hasRoom is given what the track's pending batch has for the call already. What is given back follows an answer, and so needs no bound.
func (l *lane) hasRoom(t *track, k *keyBatch, r *request, c *call) bool {
	g, ahead := &l.gauge, 0
	if k != nil && r == nil {
		ahead = ownWeight * len(k.byOp)
	}
	switch {
	case c.Stands:
		return true
	case t == &l.bypass || g.outstanding+ahead <= light:
		return g.roundTrip <= c.left
	case r == nil && g.outstanding >= maxOutstanding:
		return false
	}
	// A call waits until the next batch may leave. Its later trips wait too, so count at least the gap of a lane with all its connections.
	away := g.roundTrip + max(min(l.gap(), g.roundTrip/distantSenders), t.leftAt+l.gap()-c.now)
	backlog := g.backlog(c.now, l.overlap()) + time.Duration(ahead)*g.cost(c.now)
	if r == nil {
		// A call that adds work lets the backlog take half of the time that there is. The other half is for what the gauge gets wrong.
		backlog *= 2
	}
	return away+backlog <= c.left
}

// gap returns the least time between two batches of the main track that are under way together.
func (l *lane) gap() time.Duration {
	if l.gauge.roundTrip < distantSenders*shortestGap {
		return 0
	}
	return l.gauge.roundTrip / time.Duration(l.open)
}

// overlap returns the part of a call's time on the wire in which the server can work on other batches. With one connection there is none.
func (l *lane) overlap() time.Duration {
	if l.gap() == 0 {
		return l.gauge.roundTrip
	}
	most := l.gauge.roundTrip + l.gauge.roundTrip/distantSenders
	return most * time.Duration(l.open-1) / (distantSenders - 1)
}

func (l *lane) mostSenders(t *track) int {
	switch {
	case t == &l.bypass:
		return l.mostForBypass
	case 0 < l.gauge.roundTrip && l.gauge.roundTrip <= near:
		return min(nearSenders, l.most)
	case l.gap() > 0:
		return l.open
	}
	return l.most
}

// callSender sees to it that a sender will take a track's pending batch.
func (l *lane) callSender(t *track, key string) {
	if l.gap() > 0 && len(l.underWay) >= l.open {
		l.connect(key)
	}
	if !t.isFetching && t.senders < l.mostSenders(t) {
		t.senders++
		t.isFetching = true
		go l.sendAll(t)
	}
}

// sendAll is a sender. It ends when it has no more to do, or is given up on.
func (l *lane) sendAll(t *track) {
	growStack(0)
	for b := l.next(t, true); b != nil; b = l.next(t, false) {
		key := b.keys[0].Key
		b.trip.overdue = func() { l.giveUp(b, key) }
		ctx := context.Background()
		if b.calls == 1 {
			ctx = context.WithoutCancel(b.values)
		}
		o := outcome{inTime: true}
		keys := b.pack()
		if len(keys) > 0 {
			o = b.trip.travel(ctx, l.batcher.client, keys)
		}
		if !o.inTime {
			l.noteLate(&o)
			return
		}
		l.complete(b, key, &o, len(keys) > 0)
	}
}

// growStack gives a new goroutine the stack that the client needs, while there is little to copy. To grow it in steps, deep in
// the client, is much of the cost of a lone call. The index keeps the compiler from dropping the frame.
//
//go:noinline
func growStack(index int) byte {
	var frame [12 << 10]byte
	return frame[index]
}

// next returns the batch for a sender, once that may leave, or nil if the sender is to end.
func (l *lane) next(t *track, isNew bool) *batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !isNew && (t.isFetching || t.senders > l.mostSenders(t)) {
		t.senders--
		return nil
	}
	t.isFetching = true
	pause := t.leftAt + l.gap() - l.batcher.now()
	if t.senders > 1 && pause > 0 && t.pending != nil {
		l.mu.Unlock()
		time.Sleep(pause)
		l.mu.Lock()
	} else if t.wasShared || t.senders > 1 {
		// The callers that a batch has just woken may be about to ask again. Without this, the first would be sent alone.
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
	}
	b, now := t.pending, l.batcher.now()
	t.pending, t.isFetching = nil, false
	if b == nil {
		t.senders--
		return nil
	}
	b.leftAt, b.load, b.backlog = now, l.gauge.outstanding, l.gauge.overdue(now, l.underWay)+b.requests
	b.trip.batcher, l.underWay = l.batcher, append(l.underWay, b)
	if l.gauge.roundTrip > 0 && l.gap() == 0 {
		// Each batch under way has a connection. The lane keeps them if this near server slows down so much that it counts as distant.
		l.open = max(l.open, min(len(l.underWay), l.most))
	}
	t.leftAt, t.lastSize, t.wasShared = now, len(b.keys), b.calls > 1
	return b
}

// complete ends a batch whose trip has, or that nobody waited for any more.
func (l *lane) complete(b *batch, key string, o *outcome, sent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end(b, o.silence)
	if o.served && b.track == &l.main { // The other has passed the backlog, and so does not measure it.
		l.gauge.observe(b, l.batcher.now(), o.roundTrip)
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
		l.heardAt = l.batcher.now()
		l.gauge.servedAt = l.heardAt
	}
}

// giveUp ends a batch that is overdue, and its sender.
func (l *lane) giveUp(b *batch, key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, timeout, t := l.batcher.now(), l.batcher.timeout(), b.track
	err := l.overdueError(now, timeout)
	t.senders--
	l.end(b, err)
	if IsBusy(err) {
		l.gauge.noteBusy(b, now, timeout)
		l.measure(key) // A server takes turns between connections, so one that is merely slow answers that.
	} else {
		l.markDown(key, err)
	}
	if t.pending != nil {
		l.callSender(t, key)
	}
}

func (l *lane) end(b *batch, err error) {
	b.err = err
	l.underWay = slices.DeleteFunc(l.underWay, func(other *batch) bool { return other == b })
	l.gauge.outstanding -= b.requests
	b.track.outstanding -= b.requests
	close(b.done)
}
