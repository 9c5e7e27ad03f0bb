package replay

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/rules"
)

// This file counts in memory that does not grow with the log.

const (
	// trackedKeys is how many keys of a limit are counted exactly.
	trackedKeys             = 10_000
	shownKeys, shownMinutes = 10, 5
	mostSteps               = 400
)

// refusedKeys has the most refused keys of each limit.
type refusedKeys map[string]*pawl.MostRefused

func (r refusedKeys) add(limit, key string) {
	keys := r[limit]
	if keys == nil {
		keys, _ = pawl.NewMostRefused(trackedKeys) // The number is valid.
		r[limit] = keys
	}
	keys.Observe(context.Background(), pawl.Request{Key: key}, pawl.Decision{}, nil)
}

func (r refusedKeys) top(limits []rules.Limit, fields map[string]string) []Key {
	all := []Key{}
	for limit, keys := range r {
		for _, k := range keys.Keys() {
			all = append(all, Key{limit, k.Key, k.AtLeast, k.AtMost})
		}
	}
	slices.SortFunc(all, func(a, b Key) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Key, b.Key))
	})
	all = all[:min(len(all), shownKeys)]
	for i := range all {
		all[i].redact(limits, fields)
	}
	return all
}

// worstMinutes takes requests in order.
type worstMinutes struct {
	minute  int64
	current Step
	worst   []Step
}

func (w *worstMinutes) add(second int64, refused bool) {
	if second/60 != w.minute {
		w.end()
		w.minute = second / 60
	}
	w.current.Requests++
	if refused {
		w.current.Refused++
	}
}

// end ends the present minute, and returns the worst so far.
func (w *worstMinutes) end() []Step {
	if w.current.Refused > 0 {
		w.current.Start = time.Unix(60*w.minute, 0).UTC()
		w.worst = append(w.worst, w.current)
		slices.SortStableFunc(w.worst, func(a, b Step) int { return cmp.Compare(b.Refused, a.Refused) })
		w.worst = w.worst[:min(len(w.worst), shownMinutes)]
	}
	w.current = Step{}
	return w.worst
}

// stepSeconds are the lengths that a step can have. Each divides the next, so that steps can be merged. The last covers 400 years.
var stepSeconds = []int64{1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400, 28 * 86400, 364 * 86400}

// timeline takes requests in order, and makes its steps longer as they become too many.
type timeline struct {
	steps []Step
	size  int
	// end is that of the last step, in Unix seconds.
	end int64
}

func (t *timeline) seconds() int64 { return stepSeconds[t.size] }

func (t *timeline) at(second int64) *Step {
	if t.steps == nil || second >= t.end {
		t.steps = append(t.steps, Step{Start: time.Unix(second, 0)})
		for second-t.steps[0].Start.Unix() >= mostSteps*t.seconds() {
			t.size++
		}
		t.align()
	}
	return &t.steps[len(t.steps)-1]
}

// align moves each step to the start of the one that it lies in.
func (t *timeline) align() {
	merged := t.steps[:0]
	for _, s := range t.steps {
		start := s.Start.Unix() / t.seconds() * t.seconds()
		if len(merged) == 0 || start >= t.end {
			merged, t.end = append(merged, Step{Start: time.Unix(start, 0).UTC()}), start+t.seconds()
		}
		last := &merged[len(merged)-1]
		last.Requests, last.Refused, last.RefusedAgainst = last.Requests+s.Requests, last.Refused+s.Refused, last.RefusedAgainst+s.RefusedAgainst
	}
	t.steps = merged
}
