package line

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// doorCount is how many goroutines wait at a crowdMutex itself.
const doorCount = 256

// crowdMutex is a mutex that a hundred thousand goroutines can wait for at once.
//
// When the runtime shrinks the stack of a goroutine that waits for a sync.Mutex, it walks past all that wait behind it,
// which makes a crowd cost the square of its size. So a crowd is spread over many mutexes, the doors, on its way to the one.
type crowdMutex struct {
	sync.Mutex
	waiting atomic.Int32
	// doors is nil until there has been a crowd.
	doors atomic.Pointer[[doorCount]sync.Mutex]
}

func (m *crowdMutex) Lock() {
	if m.TryLock() {
		return
	}
	defer m.waiting.Add(-1)
	if m.waiting.Add(1) > doorCount {
		if m.doors.Load() == nil {
			m.doors.CompareAndSwap(nil, new([doorCount]sync.Mutex))
		}
		door := &m.doors.Load()[rand.N(doorCount)]
		door.Lock()
		defer door.Unlock()
	}
	m.Mutex.Lock()
}

// isAwaited tells the holder whether another goroutine is sure to hold the mutex next.
func (m *crowdMutex) isAwaited() bool { return m.waiting.Load() > 0 }
