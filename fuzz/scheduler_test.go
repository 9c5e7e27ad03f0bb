package fuzz

import (
	"cmp"
	"slices"
	"time"

	"github.com/pawl/pawl"
)

// request is a goroutine's wait or a queue's task.
type request struct {
	// owner takes turns as one: a goroutine, the goroutines of one key at a joint, or a queue.
	owner    *owner
	key      string
	cost     int64
	priority int
	// expires is when the request leaves by itself.
	expires time.Duration
	cancel  func()
	// wantAt and gotAt are when the naive scheduler and pawl served it. They are negative if it was not.
	wantAt, gotAt time.Duration
	failed        bool
}

// owner has its requests in the order in which they came.
type owner struct {
	isQueue bool
	waiting []*request
	turn    int
	// keyTurns orders the keys of a queue.
	keyTurns map[string]int
}

// next returns the request that the owner's turn is for.
func (o *owner) next() *request {
	return slices.MinFunc(o.waiting, func(a, b *request) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(o.keyTurns[a.key], o.keyTurns[b.key]))
	})
}

// scheduler is the line as the manual describes it, with a limiter of its own that never has one. It is stepped at every event.
type scheduler struct {
	limit  *pawl.Limiter
	owners []*owner
	turns  int
}

func (s *scheduler) draw() int {
	s.turns++
	return s.turns
}

func (s *scheduler) add(r *request) {
	o := r.owner
	if len(o.waiting) == 0 {
		o.turn, s.owners = s.draw(), append(s.owners, o)
	}
	if o.keyTurns != nil && !slices.ContainsFunc(o.waiting, func(other *request) bool { return other.key == r.key }) {
		o.keyTurns[r.key] = s.draw()
	}
	o.waiting = append(o.waiting, r)
}

func (s *scheduler) remove(gone func(*request) bool) {
	s.owners = slices.DeleteFunc(s.owners, func(o *owner) bool {
		o.waiting = slices.DeleteFunc(o.waiting, gone)
		return len(o.waiting) == 0
	})
}

// step serves whoever it can now, and returns when it next has anything to do.
func (s *scheduler) step(now time.Duration) (next time.Duration) {
	s.remove(func(r *request) bool { return r.owner.isQueue && r.expires <= now })
	next = forever
	for len(s.owners) > 0 {
		o := slices.MinFunc(s.owners, func(a, b *owner) int { return cmp.Compare(a.turn, b.turn) })
		r := o.next()
		d := s.limit.Take(r.cost)
		if d.Allowed {
			r.wantAt, o.turn = now, s.draw()
			if o.keyTurns != nil {
				o.keyTurns[r.key] = o.turn
			}
		} else if !d.Never && (o.isQueue || now+d.RetryAfter <= r.expires) {
			next = now + d.RetryAfter
			break
		}
		s.remove(func(other *request) bool { return other == r })
	}
	s.remove(func(r *request) bool { return r.expires <= now })
	for _, o := range s.owners {
		for _, r := range o.waiting {
			next = min(next, r.expires)
		}
	}
	return next
}
