package pawlredis

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

const (
	// A node looks at its leases so many times in the LeaseTime, and renews all but those that it has just written.
	looksPerLease = 4
	// mostPerRenewal bounds the time for which one call occupies the server.
	mostPerRenewal = 256
)

type lease struct {
	key, id string
	// writtenAt is no later than when Redis last heard of the lease. Once it is held, heldLeases' lock guards that and renewing.
	writtenAt time.Duration
	renewing  bool
}

// heldLeases is those of one node. It has a timer only while there are some.
type heldLeases struct {
	owner *Leases

	mu     sync.Mutex
	leases map[*lease]struct{}
	// ended has, for each key, the IDs whose release is under way.
	ended  map[string][]string
	timer  *time.Timer
	closed bool

	calls   sync.WaitGroup
	closing sync.Once
}

func (h *heldLeases) isClosed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.closed
}

// take holds a lease if ask, which goes to Redis, is granted it. close waits for that.
func (h *heldLeases) take(l *lease, ask func() (bool, error)) (granted bool, err error) {
	h.mu.Lock()
	if h.closed {
		h.mu.Unlock()
		return false, ErrClosed
	}
	h.calls.Add(1)
	defer h.calls.Done()
	h.mu.Unlock()
	granted, err = ask()
	if !granted || err != nil {
		return false, err
	}
	return true, h.add(l)
}

func (h *heldLeases) add(l *lease) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		h.sendRelease(l)
		return ErrClosed
	}
	if h.timer == nil {
		h.leases, h.timer = map[*lease]struct{}{}, time.AfterFunc(h.interval(), h.renew)
	}
	h.leases[l] = struct{}{}
	return nil
}

func (h *heldLeases) interval() time.Duration { return h.owner.config.leaseTime / looksPerLease }

func (h *heldLeases) release(l *lease) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, held := h.leases[l]; held {
		delete(h.leases, l)
		h.sendRelease(l)
	}
}

// send runs an op in the background, and then calls done with the lock. It needs the lock.
func (h *heldLeases) send(key string, op *leaseOp, done func(error)) {
	h.calls.Go(func() {
		_, err := h.owner.run(context.Background(), key, op, batcher.Terms{Stands: true})
		if err != nil {
			h.owner.config.onError(err)
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		done(err)
	})
}

// sendRelease needs the lock. A lease whose release fails lapses by itself.
func (h *heldLeases) sendRelease(l *lease) {
	if h.ended == nil {
		h.ended = map[string][]string{}
	}
	h.ended[l.key] = append(h.ended[l.key], l.id)
	h.send(l.key, &leaseOp{released: []string{l.id}}, func(error) {
		if at := slices.Index(h.ended[l.key], l.id); at >= 0 {
			h.dropEnded(l.key, at)
		}
	})
}

// dropEnded keeps the order, so that the oldest, which are answered first, are found at once.
func (h *heldLeases) dropEnded(key string, at int) {
	ids := h.ended[key]
	copy(ids[1:], ids[:at])
	h.ended[key] = ids[1:]
	if len(ids) == 1 {
		delete(h.ended, key)
	}
}

// takeEnded returns one ID whose release is under way, or none.
func (h *heldLeases) takeEnded(key string) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	ids := h.ended[key]
	if len(ids) == 0 {
		return nil
	}
	defer h.dropEnded(key, 0)
	return []string{ids[0]}
}

func (h *heldLeases) renew() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.leases) == 0 {
		h.leases, h.timer = nil, nil
		if len(h.ended) == 0 {
			h.ended = nil
		}
		return
	}
	h.timer.Reset(h.interval())
	now, due := h.owner.now(), map[string][]*lease{}
	for l := range h.leases {
		if !l.renewing && now-l.writtenAt >= h.interval()/2 {
			due[l.key] = append(due[l.key], l)
		}
	}
	for key, leases := range due {
		for some := range slices.Chunk(leases, mostPerRenewal) {
			h.sendRenewal(key, some, now)
		}
	}
}

// sendRenewal needs the lock.
func (h *heldLeases) sendRenewal(key string, leases []*lease, now time.Duration) {
	op := new(leaseOp)
	for _, l := range leases {
		l.renewing, op.renewed = true, append(op.renewed, l.id)
	}
	h.send(key, op, func(err error) {
		for _, l := range leases {
			l.renewing = false
			if _, held := h.leases[l]; !held { // The renewal may have come after the release, and brought the lease back.
				h.sendRelease(l)
			} else if err == nil {
				l.writtenAt = now
			}
		}
	})
}

func (h *heldLeases) close() {
	h.closing.Do(func() {
		h.mu.Lock()
		h.closed = true
		for l := range h.leases {
			h.sendRelease(l)
		}
		h.leases = nil
		h.mu.Unlock()
		h.calls.Wait()
		h.owner.batcher.Close()
	})
}
