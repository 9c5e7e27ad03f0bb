package logs

import (
	"container/heap"
	"time"
)

const (
	// Disorder is how far a line may be out of order, and still be sorted.
	Disorder = 10 * time.Second
	// mostHeld bounds the memory for a log that has very many lines within that time.
	mostHeld = 1 << 21
)

// Sorter passes requests on in the order of their times, and of their lines among equal times.
type Sorter struct {
	Next func(Request)
	// Late counts those that came too far out of order. Each is given the latest time so far.
	Late int

	// inOrder has, from the index first, the requests that were the latest when they came. stragglers has the others.
	inOrder    []Request
	first      int
	stragglers byTime
	// latest is the latest time that has come, and passed that which has been passed on.
	latest, passed int64
}

// Add takes the next line.
func (s *Sorter) Add(r Request) {
	if r.Time < s.latest-int64(Disorder) || r.Time < s.passed {
		r.Time = s.latest
		s.Late++
	}
	if r.Time < s.latest {
		heap.Push(&s.stragglers, r)
	} else {
		s.inOrder, s.latest = append(s.inOrder, r), r.Time
	}
	s.passOn(s.latest - int64(Disorder))
}

// Flush passes on all that is held.
func (s *Sorter) Flush() { s.passOn(s.latest) }

// passOn relies on the last of inOrder being later than every straggler.
func (s *Sorter) passOn(until int64) {
	for s.first < len(s.inOrder) {
		next := &s.inOrder[s.first]
		straggles := len(s.stragglers) > 0 && s.stragglers[0].isBefore(next)
		if straggles {
			next = &s.stragglers[0]
		}
		if next.Time > until && len(s.inOrder)-s.first+len(s.stragglers) <= mostHeld {
			break
		}
		s.passed = next.Time
		s.Next(*next)
		if straggles {
			heap.Pop(&s.stragglers)
		} else {
			s.first++
		}
	}
	if s.first > len(s.inOrder)/2 {
		kept := copy(s.inOrder, s.inOrder[s.first:])
		clear(s.inOrder[kept:])
		s.inOrder, s.first = s.inOrder[:kept], 0
	}
}

func (r *Request) isBefore(other *Request) bool {
	return r.Time < other.Time || r.Time == other.Time && r.Line < other.Line
}

type byTime []Request

func (h byTime) Len() int           { return len(h) }
func (h byTime) Less(i, j int) bool { return h[i].isBefore(&h[j]) }
func (h byTime) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byTime) Push(r any)        { *h = append(*h, r.(Request)) }

// Pop returns nothing, as the caller has the request already.
func (h *byTime) Pop() any {
	(*h)[len(*h)-1], *h = Request{}, (*h)[:len(*h)-1]
	return nil
}
