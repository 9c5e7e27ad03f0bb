package line

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/precise"
	"github.com/pawl/pawl/internal/tick"
)

const (
	// Lookback is how far in the past a permit can be dated. After a longer stall, the permits in between are lost.
	Lookback = 4 * time.Millisecond
	// Batch spaces the wake-ups of a hub whose waiters lose nothing by it.
	Batch = time.Millisecond
	// longestGap spaces the wake-ups of a long line, which would otherwise take a whole core at 100,000 permits a second.
	longestGap = 200 * time.Microsecond
	// A line with ampleSlack is served in batches. Its waiters have many of those to wait, and wake-ups would be most of their cost.
	ampleSlack = 8 * Batch
)

// epoch lies so far back that times are positive in a synctest bubble too, where it is the year 2000.
var epoch = time.Now()

const epochAge = 80 * 365 * 24 * time.Hour

// Now returns the time on the scale that all lines share.
func Now() time.Duration { return time.Since(epoch) + epochAge }

// TimeOf converts a time to the scale of [Now].
func TimeOf(t time.Time) time.Duration {
	return min(t.Sub(epoch), tick.Never-epochAge) + epochAge
}

// event is something that a hub has to do at a time.
type event struct {
	collection.Position
	due time.Duration
	// order keeps events of one instant first in, first out.
	order uint64
	// prompt is set if the event must not wait for a batch.
	prompt bool
	// slack is how late a prompt event can be without a permit going unused.
	slack  time.Duration
	action interface{ fire(*Hub) }
}

func (e *event) Before(other *event) bool {
	return e.due < other.due || e.due == other.due && e.order < other.order
}

// Hub is the lock and the timer of some lines. The zero Hub is ready.
//
// Each limiter, table and remote gate has its own. When a waiter needs several, they merge for good, and one lock then guards them all.
type Hub struct {
	mu crowdMutex
	// successor is the hub that this one has merged into.
	successor atomic.Pointer[Hub]

	// now is the present, as of when the lock was taken. at is the time of the event being handled, and otherwise now.
	now, at time.Duration
	events  collection.Heap[*event]
	// prompt counts the events that are.
	prompt int
	// counter numbers turns and events.
	counter uint64
	// groups holds the goroutines that wait for several limits, by the name of those.
	groups  collection.Map[string, *callers]
	convoys collection.Map[convoyName, *convoy]
	// remoteLines has the lines of remote gates, by their limit: what a refusal named, or else a [Key], or contested.
	remoteLines collection.Map[any, *Line]
	// ready and ahead are scratch space, with a number for each part of a waiter.
	ready []time.Duration
	ahead []int64
	// questions are to be asked once the lock is released.
	questions []*question

	// timer is nil while there is no event, so that none outlives its synctest bubble.
	timer          *time.Timer
	alarm          precise.Alarm
	wakeAt, wokeAt time.Duration
	// alarmed is set if alarm backs the timer.
	alarmed bool
	// punctual is set if the last wake-up came exactly on time, as only those in a synctest bubble do. They are not spaced.
	punctual bool
}

// LazyHub is a hub that is made on first use.
type LazyHub struct{ hub atomic.Pointer[Hub] }

// Get returns the hub.
func (l *LazyHub) Get() *Hub {
	if l.hub.Load() == nil {
		l.hub.CompareAndSwap(nil, new(Hub))
	}
	return l.hub.Load()
}

// WakeAll has every line look at its limit again.
func (l *LazyHub) WakeAll() {
	h := l.hub.Load()
	if h == nil {
		return
	}
	h = h.lock()
	defer h.unlock()
	for _, e := range slices.Clone(h.events.Items()) {
		if line, ok := e.action.(*Line); ok {
			h.touch(line)
		}
	}
}

func (h *Hub) root() *Hub {
	for next := h.successor.Load(); next != nil; next = h.successor.Load() {
		h = next
	}
	return h
}

// lock locks the hub that now stands for h, and returns it once it has handled all that is due.
func (h *Hub) lock() *Hub {
	h = h.acquire()
	h.run()
	return h
}

func (h *Hub) acquire() *Hub {
	for {
		h = h.root()
		h.mu.Lock()
		if h.successor.Load() == nil {
			break
		}
		h.mu.Unlock()
	}
	h.now = Now()
	return h
}

func (h *Hub) unlock() {
	for _, q := range h.release() {
		go q.askAll()
	}
}

// release handles what the holder's changes call for, and unlocks. It returns the questions that the caller must have asked.
func (h *Hub) release() []*question {
	h.run()
	h.setTimer()
	questions := h.questions
	h.questions = nil
	h.mu.Unlock()
	return questions
}

func (h *Hub) run() {
	for e := h.events.First(); e != nil && e.due <= h.now; e = h.events.First() {
		h.cancel(e)
		h.at = max(e.due, h.now-Lookback)
		e.action.fire(h)
	}
	h.at = h.now
}

// nextEvent returns the time up to which the event being handled can go on without overtaking another.
func (h *Hub) nextEvent() time.Duration {
	if e := h.events.First(); e != nil {
		return max(min(e.due, h.now), h.at)
	}
	return h.now
}

func (h *Hub) next() uint64 {
	h.counter++
	return h.counter
}

// schedule makes an event fire at the time due, unless it is to fire sooner.
func (h *Hub) schedule(e *event, due time.Duration, prompt bool) {
	if e.InHeap() && e.due <= due {
		return
	}
	h.cancel(e)
	e.due, e.order, e.prompt = due, h.next(), prompt
	h.events.Place(e)
	if prompt {
		h.prompt++
	}
}

func (h *Hub) cancel(e *event) {
	if e.InHeap() && e.prompt {
		h.prompt--
	}
	h.events.Remove(e)
}

func (h *Hub) setTimer() {
	first := h.events.First()
	if first == nil {
		if h.timer != nil {
			h.timer.Stop()
			h.timer = nil
			h.alarm.Release()
		}
		return
	}
	// The last of a crowd sets it. That can take longer than a permit does, and the crowd would then never get from the lock into the line.
	if h.mu.isAwaited() {
		return
	}
	gap, prompt := Batch, h.prompt > 0 && (h.punctual || first.slack < ampleSlack || h.prompt > 1)
	switch {
	case prompt && h.punctual:
		gap = 0
	case prompt:
		gap = min(first.slack, longestGap)
	}
	wakeAt := max(first.due, h.wokeAt+gap)
	if h.timer != nil && wakeAt == h.wakeAt && h.alarmed == prompt {
		return
	}
	wait := wakeAt - Now()
	if h.timer == nil {
		h.timer = time.AfterFunc(wait, h.wake)
	} else {
		h.timer.Reset(wait)
	}
	h.wakeAt, h.alarmed = wakeAt, prompt
	if h.alarmed {
		h.alarm.Set(wait)
	} else {
		h.alarm.Release() // A batch can be a millisecond late, and a kernel timer would add to the cost of each.
	}
}

func (h *Hub) wake() {
	h = h.acquire()
	h.wakeAt, h.wokeAt, h.punctual = 0, h.now, h.now <= h.wakeAt
	h.unlock()
}

// merging is held by whoever locks two hubs.
var merging sync.Mutex

// hubOf returns a hub that guards all the parts.
func hubOf(parts []Part) *Hub {
	h := parts[0].Hub()
	for _, p := range parts[1:] {
		if other := p.Hub(); other.root() != h.root() {
			merge(h, other)
		}
	}
	return h
}

func merge(a, b *Hub) {
	merging.Lock()
	defer merging.Unlock()
	if a.root() == b.root() {
		return
	}
	a, b = a.lock(), b.lock()
	// The hub that has done more survives. So a global limiter's does not pass through one for each user.
	if a.counter < b.counter {
		a, b = b, a
	}
	for e := b.events.First(); e != nil; e = b.events.First() {
		b.cancel(e)
		a.schedule(e, e.due, e.prompt)
	}
	for name, group := range b.groups.All() {
		a.groups.Put(name, group)
		b.groups.Delete(name)
	}
	for name, c := range b.convoys.All() {
		a.convoys.Put(name, c)
		b.convoys.Delete(name)
	}
	for limit, l := range b.remoteLines.All() {
		if a.remoteLines.Get(limit) == nil { // Otherwise its waiters come over as they are served.
			a.remoteLines.Put(limit, l)
		}
		b.remoteLines.Delete(limit)
	}
	b.successor.Store(a)
	b.unlock()
	a.unlock()
}
