package rules

import "slices"

// fewPatterns are quicker to try in turn than to look up.
const fewPatterns = 4

// test is one attribute of a Condition.
type test struct {
	attribute *attribute
	patterns  []pattern
	// index is nil if the patterns are few.
	index *index
}

func (t *test) passes(r *request) certainty {
	readings := r.readings(t.attribute)
	all := t.passesReading(r, &readings[0])
	for i := 1; i < len(readings) && all != maybe; i++ {
		if t.passesReading(r, &readings[i]) != all {
			return maybe
		}
	}
	return all
}

func (t *test) passesReading(r *request, v *reading) (best certainty) {
	k := t.attribute.kind
	if t.index == nil {
		for i := 0; i < len(t.patterns) && best != surely; i++ {
			best = max(best, t.patterns[i].match(k, v))
		}
		return best
	}
	start := len(r.found)
	r.found = t.index.appendCandidates(r.found, k, v)
	for i := start; i < len(r.found) && best != surely; i++ {
		best = max(best, t.patterns[r.found[i]].match(k, v))
	}
	r.found = r.found[:start]
	return best
}

// condition is a Condition of something that has a number: a limit, or an override.
type condition struct {
	owner int32
	tests []test
}

func (c *condition) isMet(r *request) certainty {
	met := surely
	for i := 0; i < len(c.tests) && met != no; i++ {
		met = min(met, c.tests[i].passes(r))
	}
	return met
}

// match is the owner of a condition that is met, and how surely. Of one owner's, the sure one is the lower.
type match int32

func matchOf(owner int32, met certainty) int32 { return 2*owner + int32(surely-met) }

func (m match) owner() int { return int(m / 2) }

func (m match) isSure() bool { return m%2 == 0 }

// selector finds the conditions that a request meets, in a time that does not grow with the others.
// It files each under the patterns of one attribute: the one in which it differs most from the rest.
type selector struct {
	conditions []condition
	// always has the matches of those without a test.
	always []int32
	// files is nil if the conditions are few.
	files []file
	// mayRepeat is set unless the matches are found in order, and one for each owner at most.
	mayRepeat bool
}

type file struct {
	attribute *attribute
	index     *index
}

// newSelector takes conditions in the order of their owners.
func newSelector(conditions []condition) (s selector) {
	s.conditions, s.mayRepeat = conditions, len(conditions) > fewPatterns
	for i := 1; i < len(conditions); i++ {
		s.mayRepeat = s.mayRepeat || conditions[i].owner == conditions[i-1].owner
	}
	if len(conditions) <= fewPatterns {
		return s
	}
	// Patterns are alike to the index if it finds them by the same text.
	type slot struct {
		attribute *attribute
		text      string
	}
	slotOf := func(t *test, p *pattern) slot {
		if pieces := p.loose.pieces; pieces != nil {
			return slot{t.attribute, pieces[0] + "*" + pieces[len(pieces)-1]}
		}
		return slot{t.attribute, p.loose.whole}
	}
	uses := map[slot]int{}
	for _, c := range conditions {
		for _, t := range c.tests {
			for _, p := range t.patterns {
				uses[slotOf(&t, &p)]++
			}
		}
	}
	crowd := func(t test) (most int) {
		for _, p := range t.patterns {
			most = max(most, uses[slotOf(&t, &p)])
		}
		return most
	}
	indexes := map[*attribute]*index{}
	for i, c := range conditions {
		if c.tests == nil {
			s.always = append(s.always, matchOf(c.owner, surely))
			continue
		}
		rarest, least := c.tests[0], crowd(c.tests[0])
		for _, t := range c.tests[1:] {
			if others := crowd(t); others < least {
				rarest, least = t, others
			}
		}
		if indexes[rarest.attribute] == nil {
			indexes[rarest.attribute] = new(index)
			s.files = append(s.files, file{rarest.attribute, indexes[rarest.attribute]})
		}
		for _, p := range rarest.patterns {
			indexes[rarest.attribute].add(&p, int32(i))
		}
	}
	return s
}

// appendMatches adds to r.found a match for each owner of a condition that may be met, in order.
func (s *selector) appendMatches(r *request) {
	start := len(r.found)
	if s.files != nil {
		s.appendFiled(r)
	} else {
		for i := range s.conditions {
			if c := &s.conditions[i]; c.tests == nil {
				r.found = append(r.found, matchOf(c.owner, surely))
			} else if met := c.isMet(r); met != no {
				r.found = append(r.found, matchOf(c.owner, met))
			}
		}
	}
	if s.mayRepeat {
		slices.Sort(r.found[start:])
		r.found = r.found[:start+len(slices.CompactFunc(r.found[start:], func(a, b int32) bool { return a/2 == b/2 }))]
	}
}

// appendFiled tries each condition that the files have for the request, once.
func (s *selector) appendFiled(r *request) {
	start := len(r.found)
	for _, f := range s.files {
		readings := r.readings(f.attribute)
		for i := range readings {
			r.found = f.index.appendCandidates(r.found, f.attribute.kind, &readings[i])
		}
	}
	slices.Sort(r.found[start:])
	r.found = r.found[:start+len(slices.Compact(r.found[start:]))]
	kept := start
	for i := start; i < len(r.found); i++ {
		c := &s.conditions[r.found[i]]
		if met := c.isMet(r); met != no {
			r.found[kept] = matchOf(c.owner, met)
			kept++
		}
	}
	r.found = append(r.found[:kept], s.always...)
}

// isSure reports whether a request meets one of the conditions under all its readings.
func (s *selector) isSure(r *request) bool {
	if s.files == nil {
		for i := range s.conditions {
			if s.conditions[i].isMet(r) == surely {
				return true
			}
		}
		return false
	}
	start := len(r.found)
	s.appendFiled(r)
	isSure := slices.ContainsFunc(r.found[start:], func(m int32) bool { return match(m).isSure() })
	r.found = r.found[:start]
	return isSure
}
