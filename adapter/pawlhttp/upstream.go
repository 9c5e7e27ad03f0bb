package pawlhttp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/line"
)

// This file makes a gate of what hosts have told, under FollowHeaders and FindRate. Goroutines and queues wait for it in the usual line.
//
// A permit of that gate is a turn, which holds its place in the route's budgets until its answer. A line passes on nothing but a yes,
// so the turn is left with the host, and a request picks it up there. One that no request picks up lapses.

const (
	// turnLife is how long a turn waits for its request.
	turnLife = time.Second
	// scoutWait is how long a request waits for the answer to one that has gone ahead to see. It doubles with each further one, up to 16 times.
	scoutWait, scoutDoublings = time.Second, 4
	// An answer can end a wait early, so while one is due the line asks again after a sixteenth of the time so far, within these bounds.
	soonestLook, latestLook = time.Millisecond, 50 * time.Millisecond
	// largestSize keeps sums of sizes far from overflow.
	largestSize = 1 << 32
)

// upstreams is what a transport knows of its hosts. Times are those of line.Now.
type upstreams struct {
	learns, followsHeaders bool
	maxPause               time.Duration

	// mu guards the tables and all that is in them.
	mu      sync.Mutex
	routes  recent[routeKey, route]
	budgets recent[budgetKey, budget]
}

// host is what holds for all routes of a key.
type host struct {
	pace        adaptive.Pace
	pausedUntil time.Duration
	// The latest turn was due at sentAt, and had the size sentSize. isHeld is set if the pace or a pause has held up another since.
	sentAt   time.Duration
	sentSize int64
	isHeld   bool
	// unknown is the turns of routes whose budgets are not known yet. The latest began at unknownAt.
	unknown   load
	unknownAt time.Duration
	// left has the turns that wait for their requests, the oldest first.
	left []*turn
	// So many refusals in a row have each followed the last within a second. The latest came at refusedAt.
	refusals  int
	refusedAt time.Duration
	// blanks counts the answers that have been passed over, up to mostBlanks, since one had fields.
	blanks int
	// hasBudgetsByFamily is set once two budgets without a name have been seen to have the same limit.
	hasBudgetsByFamily bool
}

// UpstreamGate returns a gate that admits a task when a request of its could be sent at once, so that a queue or a Map waits for what
// the host allows without a goroutine for each task. The transport must be one of [NewTransport], with [FollowHeaders] or [FindRate].
//
// request is what the tasks ask for, such as "POST https://api.example.com/v1/messages". Without a method it is a GET.
// Without a host, each task's Key is the transport's key; so use "" for a queue of many hosts, and a bare path under [Classify].
//
// The task's request takes over its permit, and is not counted twice. A task's Cost makes no difference.
func UpstreamGate(roundTripper http.RoundTripper, request string) (pawl.Gate, error) {
	t, ok := roundTripper.(*transport)
	if !ok || !t.upstreams.learns {
		return nil, fmt.Errorf("%w argument: UpstreamGate needs the result of NewTransport with FollowHeaders or FindRate", pawl.ErrInvalid)
	}
	method, address, hasMethod := strings.Cut(strings.TrimSpace(request), " ")
	if !hasMethod {
		method, address = "", method
	}
	u, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || u.Host == "" && address != "" && !strings.HasPrefix(u.Path, "/"):
		return nil, fmt.Errorf(`%w argument: the request of UpstreamGate is not like "POST https://host/path" or "/path"`, pawl.ErrInvalid)
	case u.Host != "" && t.classify != nil:
		return nil, fmt.Errorf("%w argument: under Classify, give UpstreamGate a path without a host, and the tasks their keys", pawl.ErrInvalid)
	}
	route, key := (&target{method: strings.ToUpper(method), path: u.EscapedPath()}).lineKey(routeDepth), hostKey(u)
	return pawl.Wrap(&t.upstreams, pawl.Hooks{Key: func(own string) string { return route + cmp.Or(key, own) }}), nil
}

// requestKey marks the context of a request that waits for itself.
type requestKey struct{}

// Decide leaves a turn with the host. The key is a lineKey.
func (us *upstreams) Decide(ctx context.Context, request pawl.Request) (pawl.Decision, error) {
	to, isTask := targetOf(request.Key), ctx.Value(requestKey{}) == nil
	us.mu.Lock()
	defer us.mu.Unlock()
	now := line.Now()
	r, size := us.find(&to, now), request.Cost
	if isTask {
		size = max(int64(r.usualSize), 1)
	} else if r.isSplit { // It has been split while the request waited, which now has to look for its own.
		return pawl.Decision{Allowed: true}, nil
	}
	t, wait, cause := us.try(r, size, now)
	if t != nil {
		t.isForTask, r.host.left = isTask, append(r.host.left, t)
		return pawl.Decision{Allowed: true}, nil
	}
	if listener := line.ListenerOf(ctx); listener != nil {
		listener.Tell(line.Cause{Limit: cause, RetryAfter: wait})
	}
	return pawl.Decision{RetryAfter: wait}, nil
}

// Charge and Refund let a task settle its cost at a joint of which this gate is a part. Here the true cost comes with the answer.
func (*upstreams) Charge(context.Context, string, int64) error { return nil }
func (*upstreams) Refund(context.Context, string, int64) error { return nil }

// await fails at once if the host is paused or spent until after ctx's deadline.
func (us *upstreams) await(ctx context.Context, to target, size int64) (*turn, error) {
	size = min(max(size, 1), largestSize)
	for hasWaited := false; ; hasWaited = true {
		us.mu.Lock()
		now := line.Now()
		r := us.find(&to, now)
		t := us.pickUp(r, size, hasWaited, now)
		if t == nil && r.waiting == 0 {
			t, _, _ = us.try(r, size, now)
		}
		if t != nil {
			t.target = to
			us.mu.Unlock()
			return t, nil
		}
		r.waiting++
		us.mu.Unlock()
		err := pawl.Wait(context.WithValue(ctx, requestKey{}, true), us, pawl.Request{Key: to.lineKey(r.depth), Cost: size})
		us.mu.Lock()
		r.waiting--
		us.mu.Unlock()
		if err != nil {
			return nil, err
		}
	}
}

// pickUp returns a turn that has been left for a route, if there is one that will do. Only one who has waited takes a goroutine's.
func (us *upstreams) pickUp(r *route, size int64, hasWaited bool, now time.Duration) *turn {
	h := r.host
	h.dropLapsed(now)
	fits := func(t *turn) bool {
		return t.route == r || t.route == r.parent || r.parent != nil && t.route == r.parent.parent
	}
	i := slices.IndexFunc(h.left, func(t *turn) bool { return fits(t) && t.isForTask != hasWaited })
	if i < 0 && hasWaited {
		i = slices.IndexFunc(h.left, fits)
	}
	if i < 0 {
		return nil
	}
	left := h.left[i]
	h.left = slices.Delete(h.left, i, i+1)
	if left.route == r && left.size == size {
		return left
	}
	// It has kept the pace, but was for another size or a wider route.
	left.release()
	if at, _, _ := us.allowedAt(r, size, now); at > now {
		return nil
	}
	return us.begin(r, size, left.wasHeld, now)
}

func (h *host) dropLapsed(now time.Duration) {
	for len(h.left) > 0 && now-h.left[0].beganAt >= turnLife {
		h.left[0].release()
		h.left[0], h.left = nil, h.left[1:]
	}
}

// try begins a turn, or returns how long to wait before the next try, and what for.
func (us *upstreams) try(r *route, size int64, now time.Duration) (t *turn, wait time.Duration, cause any) {
	h := r.host
	h.dropLapsed(now)
	pacedAt := max(h.pausedUntil, h.sentAt+h.pace.Gap(now, h.sentSize))
	at, cause, mayEndEarly := us.allowedAt(r, size, now)
	if at > now && mayEndEarly {
		at = min(at, now+min(max((now-h.sentAt)/16, soonestLook), latestLook))
	}
	if pacedAt > now && pacedAt >= at {
		h.isHeld = true
		return nil, pacedAt - now, h
	}
	if at > now {
		return nil, at - now, cause
	}
	t = us.begin(r, size, h.isHeld, now)
	h.sentAt, h.sentSize = now, size
	if h.isHeld { // A timer fires late. Counting from when the request was due keeps that from lowering the rate.
		h.sentAt = max(pacedAt, now-line.Lookback)
		gap := h.pace.Gap(now, size)
		h.isHeld = gap > 0 && h.sentAt+gap <= now
	}
	return t, 0, nil
}

// allowedAt returns the time from which a route's budgets allow a request, what holds it up until then, and whether an answer could change that.
func (us *upstreams) allowedAt(r *route, size int64, now time.Duration) (at time.Duration, cause any, mayEndEarly bool) {
	afterScouts := func(scouts int64, lastAt time.Duration) time.Duration {
		if scouts == 0 {
			return 0
		}
		return lastAt + scoutWait<<min(scouts-1, scoutDoublings)
	}
	if us.followsHeaders && !r.answered {
		at, cause, mayEndEarly = afterScouts(int64(r.busy), r.lastAt), r, true
		if p := r.parent; p != nil && p.knownChildren < 2 { // It may yet turn out that they all have one budget.
			at, cause = afterScouts(r.host.unknown.count, r.host.unknownAt), p
		}
	}
	for _, b := range r.budgets() {
		ready, isGuess := b.allowedAt(now, size, r.host.unknown)
		if isGuess {
			ready = max(ready, afterScouts(b.pending.count, b.lastAt))
		}
		if ready > at {
			at, cause, mayEndEarly = ready, b, isGuess && b.closedUntil < ready && b.pending.count+r.host.unknown.count > 0
		}
	}
	return at, cause, mayEndEarly
}
