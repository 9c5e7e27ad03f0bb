package planned

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl"
)

const maxStates = 8

// state is a key's use under one plan. It is live before the time until.
type state struct {
	plan     *plan
	counters []counter
	until    time.Duration
}

func freshState(p *plan) *state {
	s := &state{plan: p}
	for _, r := range p.rules {
		s.counters = append(s.counters, newCounter(r))
	}
	return s
}

func (s *state) clone() *state {
	c := &state{plan: s.plan, until: s.until}
	for _, own := range s.counters {
		c.counters = append(c.counters, own.clone())
	}
	return c
}

func (s *state) freshAt() (at time.Duration) {
	for i, c := range s.counters {
		at = max(at, c.earliest(s.plan.rules[i].limit))
	}
	return at
}

func (s *state) remaining(now time.Duration) int64 {
	remaining := s.plan.limit
	for _, c := range s.counters {
		remaining = min(remaining, c.remaining(now))
	}
	return remaining
}

// sources returns, for each rule of a new plan, the counter of s that it would inherit from, or nil.
// The most alike are paired first. A rule that is left over takes the most used of up to twice its memory.
func (s *state) sources(now time.Duration, rules []rule) []counter {
	sources := make([]counter, len(rules))
	for range min(len(rules), len(s.counters)) {
		least, heir, source := math.Inf(1), 0, 0
		for i, r := range rules {
			for j, old := range s.plan.rules {
				if sources[i] == nil && !slices.Contains(sources, s.counters[j]) && r.distance(old) < least {
					least, heir, source = r.distance(old), i, j
				}
			}
		}
		sources[heir] = s.counters[source]
	}
	for i, paired := range slices.Clone(sources) {
		var most int64
		for j, old := range s.plan.rules {
			tokens := divideUp(s.counters[j].used(now), parts)
			if paired == nil && old.memory() <= 2*rules[i].memory() && tokens > most {
				sources[i], most = s.counters[j], tokens
			}
		}
	}
	return sources
}

// model is one key: a state for each plan that it has been under lately.
type model struct {
	// states are in order of creation.
	states []*state
	// returned counts the tokens that tickets have given back, and voids the events that end their refunds.
	returned, voids int64
	// bookedUntil is when the latest booking is due.
	bookedUntil time.Duration
}

func (m *model) clone() *model {
	c := new(model)
	for _, s := range m.states {
		c.states = append(c.states, s.clone())
	}
	return c
}

// live drops the states that are over, and returns that of a plan, or nil. A lone state lasts until it is fresh.
func (m *model) live(now time.Duration, p *plan) *state {
	isOver := func(s *state) bool { return s.until <= now }
	if len(m.states) > 1 {
		m.states = slices.DeleteFunc(m.states, isOver)
	}
	if len(m.states) == 1 {
		m.states[0].until = m.states[0].freshAt()
		m.states = slices.DeleteFunc(m.states, isOver)
	}
	if i := slices.IndexFunc(m.states, func(s *state) bool { return s.plan.id == p.id }); i >= 0 {
		return m.states[i]
	}
	return nil
}

// name moves the key to a plan, and returns that plan's state. A plan without rules gets one that is not the key's.
func (m *model) name(now time.Duration, p *plan) *state {
	if !p.counts() {
		return freshState(p)
	}
	named := m.live(now, p)
	if named == nil {
		named = m.inherited(now, p)
		if len(m.states) == maxStates {
			m.dropNearestToFresh(now)
		}
		m.states = append(m.states, named)
	}
	for _, s := range m.states {
		named.until = max(named.until, s.until)
	}
	return named
}

// inherited returns a state in which each rule has the most use that any one live state would give it.
func (m *model) inherited(now time.Duration, p *plan) *state {
	heir := freshState(p)
	for _, s := range m.states {
		for i, source := range s.sources(now, p.rules) {
			if source == nil {
				continue
			}
			best, candidate, limit := heir.counters[i], newCounter(p.rules[i]), p.rules[i].limit
			candidate.inherit(now, source)
			more := cmp.Compare(candidate.used(now), best.used(now))
			if more > 0 || more == 0 && candidate.earliest(limit) > best.earliest(limit) {
				heir.counters[i] = candidate
			}
		}
	}
	return heir
}

// dropNearestToFresh drops the oldest of those that tie. All that are fresh already do, as no store keeps since when.
func (m *model) dropNearestToFresh(now time.Duration) {
	overAt := func(s *state) time.Duration { return max(min(s.freshAt(), s.until), now) }
	dropped := slices.MinFunc(m.states, func(a, b *state) int { return cmp.Compare(overAt(a), overAt(b)) })
	m.states = slices.DeleteFunc(m.states, func(s *state) bool { return s == dropped })
	m.voids++
}

func (m *model) reset() { m.states, m.voids, m.bookedUntil = nil, m.voids+1, 0 }

// end returns the time from which a named state is as good as fresh, whatever its counters say.
func (m *model) end(s *state) time.Duration {
	if len(m.states) > 1 && s.plan.counts() {
		return s.until
	}
	return never
}

// earliest returns the time from which a named state admits n tokens, which is now or later, or never.
func (m *model) earliest(now time.Duration, s *state, n int64) time.Duration {
	switch {
	case n <= 0:
		return now
	case n > s.plan.limit:
		return never
	}
	at := now
	for _, c := range s.counters {
		at = max(at, c.earliest(n))
	}
	return min(at, m.end(s))
}

// charge takes n tokens that act at a time from a named state, and from the others as far as they have them.
func (m *model) charge(now, act time.Duration, named *state, n int64) {
	if !named.plan.counts() {
		return
	}
	m.bookedUntil = max(m.bookedUntil, act)
	if act >= m.end(named) {
		named.counters = freshState(named.plan).counters
	}
	for _, s := range m.states {
		for _, c := range s.counters {
			if s == named {
				c.charge(act, n)
			} else {
				c.chargeToEmpty(now, n)
			}
		}
	}
	named.until = max(named.until, named.freshAt())
}

func (m *model) refund(now time.Duration, p *plan, n int64) {
	if s := m.live(now, p); s != nil {
		for _, c := range s.counters {
			c.refund(now, n)
		}
	}
}

// take is what a refund by ticket must know of an admission.
type take struct {
	at   time.Duration
	cost int64
	// left is a copy of the state that it left, and the counts are the model's at that time.
	left            *state
	returned, voids int64
}

func (m *model) receipt(now time.Duration, s *state, cost int64) *take {
	return &take{now, cost, s.clone(), m.returned, m.voids}
}

func (m *model) giveBack(now time.Duration, t *take, n int64) {
	s := m.live(now, t.left.plan)
	if s == nil || m.voids != t.voids {
		return
	}
	var most int64
	for i, c := range s.counters {
		most = max(most, c.giveBack(now, m.bookedUntil, t, t.left.counters[i], m.returned-t.returned, n))
	}
	m.returned += most
}

// verdict returns the decision on a request that could act at a time, and may be booked as far ahead as patience.
func verdict(now, act, patience time.Duration) pawl.Decision {
	switch {
	case act == never:
		return pawl.Decision{Never: true}
	case act-now > patience:
		return pawl.Decision{RetryAfter: act - now - patience}
	}
	return pawl.Decision{Allowed: true, Delay: act - now}
}

// described returns d with the standing of a named state.
func (m *model) described(d pawl.Decision, now time.Duration, s *state) pawl.Decision {
	d.Limit, d.Remaining = s.plan.limit, s.remaining(now)
	if freshAt := min(s.freshAt(), m.end(s)); freshAt != never {
		d.ResetAfter = max(freshAt-now, 0)
	}
	return d
}
