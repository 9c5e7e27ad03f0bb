package pawlhttp

import (
	"cmp"
	"container/list"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/collection"
	"github.com/pawl/pawl/internal/table"
)

// This file works out which budgets a request draws on.
//
// All requests to a host are one route until its answers name different budgets. It is then split into families, such as /search
// and /repos, and a family likewise by method and path. So a host with one set of budgets has one record, whatever its paths.
//
// Without fields, a 5xx tells nothing, and nor do the first three 3xx or 4xx. Any other such answer speaks only for its family.

const (
	familyDepth, routeDepth = 1, 2
	// mostRecent bounds a transport's routes, and its budgets. recentFor is how long one that gets no request is remembered.
	mostRecent, recentFor = 1 << 16, 10 * time.Minute
	// leastIDDigits is how many digits make a segment of a path an identifier.
	leastIDDigits = 3
)

// target is what a request asks for. If path is empty, parts has as much of its route as is known.
type target struct {
	key, method, path string
	parts             [routeDepth]string
}

// part returns the name by which a route of some depth is split.
func (t *target) part(depth int) string {
	switch {
	case t.path == "":
		return t.parts[depth]
	case depth == 0:
		return family(t.path)
	}
	segments, hasID := strings.Split(t.path, "/"), false
	for i, segment := range segments {
		if isID(segment) { // The first one is kept, as it may have budgets of its own.
			if hasID {
				segments[i] = "*"
			}
			hasID = true
		}
	}
	return cmp.Or(t.method, "GET") + " " + strings.Join(segments, "/")
}

// family returns a path's first segment that is neither "api" nor a version, with its slash.
func family(path string) string {
	for start := 0; ; {
		length := strings.IndexByte(path[start+1:], '/') + 1
		if length == 0 {
			return path[start:]
		}
		if word := strings.TrimRight(path[start+1:start+length], "0123456789."); word != "api" && word != "v" && word != "" {
			return path[start : start+length]
		}
		start += length
	}
}

func isID(segment string) bool {
	digits := 0
	for _, c := range []byte(segment) {
		if c >= '0' && c <= '9' {
			digits++
		}
	}
	return digits >= leastIDDigits
}

func firstID(path string) string {
	for segment := range strings.SplitSeq(path, "/") {
		if isID(segment) {
			return segment
		}
	}
	return ""
}

// lineKey is the target, down to a depth, as the key of a gate. An escaped path has no line break, so any key can follow it.
func (t *target) lineKey(depth int) string {
	var parts [routeDepth]string
	for i := range depth {
		parts[i] = t.part(i)
	}
	return parts[0] + "\n" + parts[1] + "\n" + t.key
}

func targetOf(lineKey string) (t target) {
	t.parts[0], t.key, _ = strings.Cut(lineKey, "\n")
	t.parts[1], t.key, _ = strings.Cut(t.key, "\n")
	return t
}

// route is the requests to a host that draw on the same budgets.
type route struct {
	host   *host
	parent *route
	depth  int
	// draws is replaced and never changed, as turns share it. That of a split route is its newest child's, and so many in a row have had it.
	draws    []*budget
	agreeing int
	// knownChildren counts those that have had an answer.
	knownChildren     int
	answered, isSplit bool
	// busy counts its turns, of which the latest began at lastAt, and waiting the goroutines in line for one.
	busy, waiting int
	lastAt        time.Duration
	// usualSize is a running mean of its requests' sizes.
	usualSize float64
}

type routeKey struct {
	parent *route
	part   table.Name[string]
}

type budgetKey struct {
	host *host
	budgetName
}

// find returns the most exact route of a target.
func (us *upstreams) find(t *target, now time.Duration) *route {
	r, isNew := us.routes.use(routeKey{part: table.StringName[string](t.key)}, now)
	if isNew {
		r.host = new(host)
	}
	for r.isSplit {
		part := t.part(r.depth)
		if part == "" {
			break
		}
		child, isNew := us.routes.use(routeKey{r, table.StringName[string](part)}, now)
		if isNew {
			*child = route{host: r.host, parent: r, depth: r.depth + 1}
		}
		r = child
	}
	return r
}

// budgets returns those that the route draws on or, until it has had an answer, that its siblings agree on.
func (r *route) budgets() []*budget {
	if !r.answered && r.parent != nil && r.parent.agreeing > 1 {
		return r.parent.draws
	}
	return r.draws
}

// learn notes that an answer to a target has told of some budgets. It is whole unless the answer is an error, a redirect
// or from a cache, which may leave some out.
func (us *upstreams) learn(t *target, told []*budget, depth int, isWhole bool, now time.Duration) {
	r := us.find(t, now)
	isTold := func(b *budget) bool { return slices.Contains(told, b) }
	isKnown := func(b *budget) bool { return slices.Contains(r.draws, b) }
	hasNew, lacksSome := !all(told, isKnown), !all(r.draws, isTold)
	isOver := func(b *budget) bool { return isWhole && b.until <= now }
	if len(told) == 0 && slices.ContainsFunc(r.draws, isOver) { // Only this path is known to be free of it.
		depth = routeDepth
	}
	if differs := len(told) > 0 && len(r.draws) > 0 && (hasNew || lacksSome && isWhole); r.depth < routeDepth && (differs || r.depth < depth) {
		r.isSplit, r.answered = true, true
		us.learn(t, told, depth, isWhole, now)
		return
	}
	if hasNew || lacksSome && isWhole {
		// A budget that is no longer told of holds until its reset.
		kept := slices.DeleteFunc(slices.Clone(r.draws), func(b *budget) bool { return isTold(b) || isOver(b) })
		r.draws = slices.Concat(told, kept[:min(len(kept), mostReadings)])
	}
	if p := r.parent; !r.answered && p != nil {
		p.knownChildren++
		if len(told) > 0 {
			if !slices.Equal(p.draws, r.draws) {
				p.draws, p.agreeing = r.draws, 0
			}
			p.agreeing++
		}
	}
	r.answered = true
}

func all(budgets []*budget, holds func(*budget) bool) bool {
	return !slices.ContainsFunc(budgets, func(b *budget) bool { return !holds(b) })
}

// recent is a table that forgets what has not been used for long, or for longest if it is full.
type recent[K comparable, V any] struct {
	byKey collection.Map[K, *list.Element]
	// order has each *recentEntry, the one that was used last at the front.
	order list.List
}

type recentEntry[K, V any] struct {
	key    K
	usedAt time.Duration
	value  V
}

// use returns the value of a key, which is zero if it is new.
func (r *recent[K, V]) use(key K, now time.Duration) (value *V, isNew bool) {
	e := r.byKey.Get(key)
	if e == nil {
		e, isNew = r.order.PushFront(&recentEntry[K, V]{key: key}), true
		r.byKey.Put(key, e)
	}
	r.order.MoveToFront(e)
	found := e.Value.(*recentEntry[K, V])
	found.usedAt = now
	for range 2 {
		if oldest := r.order.Back().Value.(*recentEntry[K, V]); r.order.Len() > mostRecent || now-oldest.usedAt > recentFor {
			r.order.Remove(r.order.Back())
			r.byKey.Delete(oldest.key)
		}
	}
	return &found.value, isNew
}
