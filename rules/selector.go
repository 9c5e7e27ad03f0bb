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

func (t *test) passes(r *request) bool {
	k, v := t.attribute.kind, r.value(t.attribute)
	if t.index == nil {
		for i := range t.patterns {
			if t.patterns[i].matches(k, v) {
				return true
			}
		}
		return false
	}
	start := len(r.found)
	r.found = t.index.appendCandidates(r.found, k, v)
	passes := slices.ContainsFunc(r.found[start:], func(i int32) bool { return t.patterns[i].matches(k, v) })
	r.found = r.found[:start]
	return passes
}

// condition is a Condition of something that has a number: a limit, or an override.
type condition struct {
	owner int32
	tests []test
}

func (c *condition) isMet(r *request) bool {
	for i := range c.tests {
		if !c.tests[i].passes(r) {
			return false
		}
	}
	return true
}

// selector finds the conditions that a request meets, in a time that does not grow with the others.
// It files each under the patterns of one attribute: the one in which it differs most from the rest.
type selector struct {
	conditions []condition
	// always has the owners of those without a test.
	always []int32
	// files is nil if the conditions are few.
	files []file
}

type file struct {
	attribute *attribute
	index     *index
}

// newSelector takes conditions in the order of their owners.
func newSelector(conditions []condition) (s selector) {
	s.conditions = conditions
	if len(conditions) <= fewPatterns {
		return s
	}
	// Patterns are alike to the index if it finds them by the same text.
	type slot struct {
		attribute *attribute
		text      string
	}
	slotOf := func(t *test, p *pattern) slot {
		if p.pieces == nil {
			return slot{t.attribute, p.text}
		}
		return slot{t.attribute, p.pieces[0] + "*" + p.pieces[len(p.pieces)-1]}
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
			s.always = append(s.always, c.owner)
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

// appendOwners adds to r.found the owners of the conditions that are met, in order and each once.
func (s *selector) appendOwners(r *request) {
	start := len(r.found)
	if s.files == nil {
		for i := range s.conditions {
			if c := &s.conditions[i]; (len(r.found) == start || r.found[len(r.found)-1] != c.owner) && c.isMet(r) {
				r.found = append(r.found, c.owner)
			}
		}
		return
	}
	for _, f := range s.files {
		r.found = f.index.appendCandidates(r.found, f.attribute.kind, r.value(f.attribute))
	}
	kept := start
	for i := start; i < len(r.found); i++ {
		if c := &s.conditions[r.found[i]]; c.isMet(r) {
			r.found[kept] = c.owner
			kept++
		}
	}
	r.found = append(r.found[:kept], s.always...)
	if owners := r.found[start:]; kept > start && len(owners) > 1 {
		slices.Sort(owners)
		r.found = r.found[:start+len(slices.Compact(owners))]
	}
}

// first returns the lowest owner of a condition that is met, or -1.
func (s *selector) first(r *request) int {
	if s.files == nil {
		for i := range s.conditions {
			if s.conditions[i].isMet(r) {
				return int(s.conditions[i].owner)
			}
		}
		return -1
	}
	start, owner := len(r.found), -1
	s.appendOwners(r)
	if len(r.found) > start {
		owner = int(r.found[start])
	}
	r.found = r.found[:start]
	return owner
}
