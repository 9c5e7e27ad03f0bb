package executor

import (
	"sync"

	"github.com/pawl/pawl/internal/collection"
)

// pool is the workers of a Map whose items need no permit and no retry, and so no queue. They start on demand, and stay until it is closed.
type pool[T any] struct {
	// call does an item. interrupted is told if that has panicked or called runtime.Goexit.
	call        func(T)
	interrupted func(T, error)

	mu               sync.Mutex
	hasWork, hasRoom sync.Cond
	waiting          collection.FIFO[T]
	// capacity is the most items that wait. unstarted is how many more workers may start, and idle counts those that wait for hasWork.
	capacity, unstarted, idle int
	// isWaking is set while a worker is on its way. It wakes the next if items are left, so brief calls need few.
	isWaking, isClosed bool
	workers            sync.WaitGroup
}

func newPool[T any](workers, capacity int, call func(T), interrupted func(T, error)) *pool[T] {
	p := &pool[T]{call: call, interrupted: interrupted, capacity: capacity, unstarted: workers}
	p.hasWork.L, p.hasRoom.L = &p.mu, &p.mu
	return p
}

// add first waits for room, if asked to. A closed pool ignores the item.
func (p *pool[T]) add(item T, needsRoom bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for needsRoom && p.waiting.Len() >= p.capacity && !p.isClosed {
		p.hasRoom.Wait()
	}
	if !p.isClosed {
		p.waiting.Push(item)
		p.wake()
	}
}

func (p *pool[T]) wake() {
	switch {
	case p.isWaking:
	case p.idle > 0:
		p.idle, p.isWaking = p.idle-1, true
		p.hasWork.Signal()
	case p.unstarted > 0:
		p.unstarted, p.isWaking = p.unstarted-1, true
		p.workers.Go(p.work)
	}
}

// work is one worker, which has just been woken. If a call does not return, another takes its place.
func (p *pool[T]) work() {
	var item T
	guard(func() {
		for hasWoken := true; p.next(&item, hasWoken); hasWoken = false {
			p.call(item)
		}
	}, func(err error) {
		if err != nil {
			p.interrupted(item, err)
			p.workers.Go(p.work)
		}
	})
}

// next waits for an item, and reports false once the pool is closed.
func (p *pool[T]) next(item *T, hasWoken bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isWaking = p.isWaking && !hasWoken
	for p.waiting.Len() == 0 && !p.isClosed {
		p.idle++
		p.hasWork.Wait()
		p.isWaking = false
	}
	if p.isClosed {
		return false
	}
	*item = p.waiting.Pop()
	p.hasRoom.Signal()
	if p.waiting.Len() > 0 {
		p.wake()
	}
	return true
}

// close starts no more calls. It may be repeated.
func (p *pool[T]) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	p.hasWork.Broadcast()
	p.hasRoom.Broadcast()
}
