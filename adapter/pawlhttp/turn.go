package pawlhttp

import (
	"net/http"
	"slices"
	"time"

	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// mostExplained is how many refusals in quick succession a budget can explain. After that, its fields are plainly not the whole truth.
const mostExplained = 3

// mostBlanks is how many client errors, redirects and cached answers without fields are passed over, before one shows that a route has no budgets.
const mostBlanks = 3

// turn is a request that its host has let go, until its answer. A transport that learns nothing has nil for one.
type turn struct {
	upstreams *upstreams
	route     *route
	target    target
	size      int64
	// It is pending in draws or, if isUnknown is set, in the host.
	draws                         []*budget
	beganAt, sentAt               time.Duration
	isUnknown, isForTask, wasHeld bool
}

func (t *turn) load() load { return load{1, t.size} }

// begin is called under the lock, as release is.
func (us *upstreams) begin(r *route, size int64, wasHeld bool, now time.Duration) *turn {
	t := &turn{upstreams: us, route: r, size: size, draws: r.budgets(), beganAt: now, wasHeld: wasHeld}
	r.busy, r.lastAt = r.busy+1, now
	t.isUnknown = !r.answered && t.draws == nil
	if t.isUnknown {
		r.host.unknown, r.host.unknownAt = r.host.unknown.plus(t.load()), now
	}
	for _, b := range t.draws {
		b.pending, b.lastAt = b.pending.plus(t.load()), now
	}
	return t
}

func (t *turn) release() {
	t.route.busy--
	if h := t.route.host; t.isUnknown {
		h.unknown = h.unknown.minus(t.load())
	}
	for _, b := range t.draws {
		b.pending = b.pending.minus(t.load())
	}
}

// sendAfter notes that the request leaves once wait has returned. It gives up the turn if that fails, or if one of its budgets
// has refused another request meanwhile.
func (t *turn) sendAfter(wait func() error) (sent bool, err error) {
	hasPermit := false
	defer func() { // The gate may panic.
		t.upstreams.mu.Lock()
		defer t.upstreams.mu.Unlock()
		if !hasPermit || slices.ContainsFunc(t.draws, func(b *budget) bool { return b.refusedAt > t.beganAt }) {
			t.release()
			return
		}
		sent, t.sentAt = true, line.Now()
		for r := t.route; r != nil; r = r.parent {
			r.usualSize += (float64(t.size) - r.usualSize) / 16
		}
	}()
	err = wait()
	hasPermit = err == nil
	return false, err
}

// end learns from the answer. It reports whether its pause is for the whole host, and not for a budget.
func (t *turn) end(a *answer) (pausesHost bool) {
	if t == nil {
		return a.pause > 0
	}
	us, h := t.upstreams, t.route.host
	readings := make([]reading, 0, 4)
	if us.followsHeaders {
		readings = appendReadings(readings, a.header, t.target.path)
	}
	us.mu.Lock()
	defer us.mu.Unlock()
	now := line.Now()
	t.release()
	isExplained := t.heed(readings, a, now)
	exchange := adaptive.Exchange{Sent: t.sentAt, Answered: now, Cost: t.size, WasHeld: t.wasHeld}
	switch {
	case a.isRefusal:
		if t.sentAt >= h.refusedAt { // Those that left together count once.
			if now-h.refusedAt >= time.Second {
				h.refusals = 0
			}
			h.refusals, h.refusedAt = h.refusals+1, now
		}
		if !isExplained || h.refusals > mostExplained {
			h.pace.Refused(exchange, a.pause)
		}
	case a.status != 0 && !asksToSlowDown(a.status):
		h.refusals = 0
		h.pace.Admitted(exchange)
	}
	if isExplained || a.pause == 0 {
		return false
	}
	h.pausedUntil = max(h.pausedUntil, tick.Add(now, a.pause))
	return true
}

// budgetOf returns the budget that a sample is of. Those without a name are known by their limit alone, until two families of paths
// turn out to have one each. The host's are then named by their families.
func (us *upstreams) budgetOf(t *turn, s *sample) *budget {
	h := t.route.host
	if s.name == "" && h.hasBudgetsByFamily {
		s.name, s.depth = short("/"+t.target.part(0)), familyDepth
	}
	b, _ := us.budgets.use(budgetKey{h, s.budgetName}, s.toldAt)
	if s.name == "" && !b.furthest.heed(s, table.IDOf(t.target.part(0))) {
		h.hasBudgetsByFamily = true
		return us.budgetOf(t, s)
	}
	return b
}

// heed gives the readings to their budgets, and reports whether the answer is a refusal by one of them.
func (t *turn) heed(readings []reading, a *answer, now time.Duration) (isExplained bool) {
	us, told, depth := t.upstreams, make([]*budget, 0, 4), 0
	scope, taken := "", t.load()
	if a.isRefusal {
		scope, taken = first(a.header, "X-Ratelimit-Scope"), load{} // Discord says whose limit it was.
	}
	for i := range readings {
		r := &readings[i]
		s := sample{*r, t.sentAt, now}
		b := us.budgetOf(t, &s)
		if slices.Contains(told, b) {
			continue
		}
		b.heed(s, taken, us.maxPause)
		if a.isRefusal && scope != "global" && (scope == "shared" || b.explains(r, t.size)) {
			isExplained = true
			b.noteRefusal(now, t.size, a.pause)
		}
		told, depth = append(told, b), max(depth, s.depth)
	}
	h, isWhole := t.route.host, a.status < http.StatusMultipleChoices && !isCached(a.header)
	// An answer that names other budgets splits its route. Those that it leaves out were then only a guess, and belong to other paths.
	splitsRoute := isWhole && t.route.depth < routeDepth && !all(told, func(b *budget) bool { return slices.Contains(t.draws, b) })
	for _, b := range t.draws {
		if !splitsRoute && !slices.Contains(told, b) {
			b.untold = b.untold.plus(taken)
		}
	}
	switch {
	case a.status == 0:
		return false
	case len(told) > 0 || !us.followsHeaders:
		h.blanks = 0
	case a.status >= http.StatusInternalServerError: // It may be a gateway's, which knows nothing of the route.
		return false
	case !isWhole && h.blanks < mostBlanks:
		h.blanks++
		return false
	case t.route.draws == nil: // That this route has no budgets says nothing of the host's others.
		depth = familyDepth
	}
	us.learn(&t.target, told, depth, isWhole, now)
	return isExplained
}
