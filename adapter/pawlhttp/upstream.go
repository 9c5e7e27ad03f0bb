package pawlhttp

import (
	"container/list"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file holds requests back by what their host has told: under FollowHeaders and FindRate.

const (
	mostUpstreams = 1 << 16
	// upstreamLife is how long a host that gets no request is remembered.
	upstreamLife = 10 * time.Minute
	// scoutWait is how long requests wait for the answer to one that has gone ahead to find out the limits.
	scoutWait = time.Second
	// reserve is the last tokens of a fast limit, which are used only a little slower than they come back.
	reserve = 3
)

// upstreams is what a transport knows of its hosts. Times are those of line.Now.
type upstreams struct {
	followsHeaders, findsRate bool

	mu    sync.Mutex
	byKey collection.Map[table.Name[string], *list.Element]
	// recent has each *upstream, the one that was used last at the front.
	recent list.List
}

type upstream struct {
	*upstreams
	// The set's lock guards these two.
	key    table.Name[string]
	usedAt time.Duration
	// front holds a value while a request is next to go. The others wait to put theirs in, in order.
	front chan struct{}
	// news tells that request of an answer.
	news chan struct{}

	mu sync.Mutex
	// unanswered sums the costs of the requests that are under way. The latest left at sentAt, and had the cost sentCost.
	unanswered, sentCost int64
	sentAt, pausedUntil  time.Duration
	// budgets has one for each limit that the host names. answered is set by any answer.
	budgets  []budget
	answered bool
	pace     adaptive.Pace
}

// budget is a standing that came at the time toldAt, and lasts until another. The requests under way have yet to be taken from it.
type budget struct {
	standing
	toldAt, until time.Duration
}

func (us *upstreams) find(key string) *upstream {
	name, now := table.StringName[string](key), line.Now()
	us.mu.Lock()
	defer us.mu.Unlock()
	e := us.byKey.Get(name)
	if e == nil {
		e = us.recent.PushFront(&upstream{upstreams: us, key: name, front: make(chan struct{}, 1), news: make(chan struct{}, 1)})
		us.byKey.Put(name, e)
	}
	us.recent.MoveToFront(e)
	found := e.Value.(*upstream)
	found.usedAt = now
	for range 2 {
		oldest := us.recent.Back().Value.(*upstream)
		if us.recent.Len() > mostUpstreams || now-oldest.usedAt > upstreamLife && len(oldest.front) == 0 {
			us.recent.Remove(us.recent.Back())
			us.byKey.Delete(oldest.key)
		}
	}
	return found
}

// turn is a request that its host has let go. The zero turn is that of a transport which follows no host.
type turn struct {
	*upstream
	cost    int64
	at      time.Duration
	wasHeld bool
}

// await fails at once if the host is paused or spent until after ctx's deadline.
func (us *upstreams) await(ctx context.Context, r pawl.Request) (turn, error) {
	if !us.followsHeaders && !us.findsRate {
		return turn{}, nil
	}
	t, deadline, began := turn{upstream: us.find(r.Key), cost: min(max(r.Cost, 1), 1<<32)}, tick.Never, line.Now()
	if at, ok := ctx.Deadline(); ok {
		deadline = line.TimeOf(at)
	}
	if t.isHopeless(deadline) {
		return turn{}, context.DeadlineExceeded
	}
	select {
	case t.front <- struct{}{}:
		defer func(front chan struct{}) { <-front }(t.front)
	case <-ctx.Done():
		return turn{}, ctx.Err()
	}
	for wait := t.tryToGo(began); wait > 0; wait = t.tryToGo(began) {
		if t.isHopeless(deadline) {
			return turn{}, context.DeadlineExceeded
		}
		select {
		case <-time.After(wait):
		case <-t.news:
		case <-ctx.Done():
			return turn{}, ctx.Err()
		}
	}
	return t, nil
}

func (t *turn) isHopeless(deadline time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pausedUntil > deadline || t.unanswered == 0 && max(t.allowedAt(line.Now(), t.cost), t.pacedAt(line.Now())) > deadline
}

// tryToGo returns how long the request has to wait, unless news comes, or takes its turn.
func (t *turn) tryToGo(began time.Duration) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := line.Now()
	allowedAt, pacedAt := t.allowedAt(now, t.cost), t.pacedAt(now)
	if wait := max(allowedAt, pacedAt) - now; wait > 0 {
		return wait
	}
	t.at, t.wasHeld = now, max(pacedAt, t.pausedUntil) > began
	t.unanswered, t.sentCost = t.unanswered+t.cost, t.cost
	// A timer fires late. Counting from when the request was due keeps that from lowering the rate.
	t.sentAt = max(allowedAt, pacedAt, began, now-line.Lookback)
	return 0
}

func (u *upstream) pacedAt(now time.Duration) time.Duration {
	if gap := u.pace.Gap(now, u.sentCost); gap > 0 {
		return u.sentAt + gap
	}
	return 0
}

// allowedAt returns the time from which the host's headers allow a cost.
func (u *upstream) allowedAt(now time.Duration, cost int64) time.Duration {
	at, needsScout := u.pausedUntil, u.followsHeaders && !u.answered
	for _, b := range u.budgets {
		switch left := b.remaining - u.unanswered - cost; {
		case left < 0:
			at, needsScout = max(at, b.until), true
		case left < reserve && b.gap < time.Second && now < b.until:
			// The fields count in whole seconds, so a fast limit that is spent would idle for one.
			at = max(at, u.sentAt+min(time.Duration(cost)*(b.gap+b.gap/20), time.Second))
		}
	}
	if needsScout && u.unanswered > 0 {
		return max(at, u.sentAt+scoutWait)
	}
	return at
}

// forgo gives up a turn whose request has not been sent.
func (t *turn) forgo() {
	if t.upstream == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leave()
}

// end learns from the answer to a request, which is nil if there was none.
func (t *turn) end(answer *http.Response, pause, maxPause time.Duration) {
	if t.upstream == nil {
		return
	}
	var told []standing
	if answer != nil && t.followsHeaders {
		told = standings(answer.Header)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.leave()
	now := line.Now()
	t.heed(told, now, maxPause)
	if answer == nil {
		return
	}
	if pause > 0 {
		t.pausedUntil = max(t.pausedUntil, tick.Add(now, pause))
	}
	switch exchange := (adaptive.Exchange{Sent: t.at, Answered: now, Cost: t.cost, WasHeld: t.wasHeld}); {
	case !t.findsRate:
	case answer.StatusCode != http.StatusTooManyRequests:
		t.pace.Admitted(exchange)
	case told == nil:
		t.pace.Refused(exchange, pause)
	}
	t.answered = true
}

// heed takes the standings of an answer. Requests that overlap can reach the host in any order, so among their answers the lowest counts.
// An answer without any, such as a proxy's, may have cost tokens too.
func (t *turn) heed(told []standing, now, maxPause time.Duration) {
	if told == nil {
		t.budgets = slices.DeleteFunc(t.budgets, func(b budget) bool { return b.until <= now })
		for i := range t.budgets {
			t.budgets[i].remaining -= t.cost
		}
		return
	}
	if len(told) != len(t.budgets) {
		t.budgets = make([]budget, len(told))
	}
	for i, s := range told {
		if b := &t.budgets[i]; t.at >= b.toldAt || s.remaining <= b.remaining {
			*b = budget{s, now, tick.Add(now, min(s.reset, maxPause))}
		}
	}
}

func (t *turn) leave() {
	t.unanswered -= t.cost
	select {
	case t.news <- struct{}{}:
	default:
	}
}
