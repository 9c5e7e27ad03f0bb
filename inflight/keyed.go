package inflight

import (
	"context"
	"sync"
	"time"
	"weak"

	"github.com/pawl/pawl/internal/table"
)

// sweepInterval is the least time for which an idle key keeps what it has learnt, unless the table is crowded.
const sweepInterval = time.Minute

// Keyed is a limit on work in flight for each key. Make one with [NewKeyed]. It needs no closing.
//
// A known key is as a [Limiter], and takes about 220 bytes however long it is, or 1 kB with an adaptive limit.
// It is forgotten within two minutes of its last work, or sooner if the table is full.
type Keyed struct {
	*shared
	// Only the holder of mu changes limiters.
	limiters index

	// mu comes before the lock of any limiter.
	mu sync.Mutex
	// sweeps is set while the timer of the next sweep is.
	sweeps bool
}

// NewKeyed returns a table without keys. Its error wraps [pawl.ErrInvalid].
func NewKeyed(c Config) (*Keyed, error) {
	s, err := newShared(c)
	if err != nil {
		return nil, err
	}
	s.keys = &Keyed{shared: s}
	s.keys.limiters.resize()
	return s.keys, nil
}

func (k *Keyed) mustBeMade() {
	if k.shared == nil {
		panic("inflight: the zero Keyed is not usable: make one with inflight.NewKeyed")
	}
}

// Admit is [Limiter.Admit] for the request's key. A new key is refused while MaxKeys others have work.
func (k *Keyed) Admit(ctx context.Context, r Request) (Permit, error) {
	k.mustBeMade()
	id := table.IDOf(r.Key)
	// The first search takes no lock. If it finds nothing, or a limiter that is retired, add searches under the lock.
	for l := k.limiters.find(id); ; l = nil {
		if err := ctx.Err(); err != nil {
			return Permit{}, err
		}
		if l == nil {
			l = k.add(id)
		}
		if l == nil {
			k.counts.refused.Add(1)
			return Permit{}, errTableFull
		}
		if limit := k.fixedLimit(r.Limit); limit != 0 && limit != l.load().limit() {
			l.mu.Lock()
			l.setLimit(limit)
			l.mu.Unlock()
		}
		switch w := l.take(); {
		case l.isPlain(w):
			return l.own.permit(), nil
		case w != 0:
			return l.permit(ctx, w), nil
		}
		if p, err := l.await(ctx, &r); err != errRetired { //nolint:errorlint // It is never wrapped.
			return p, err
		}
	}
}

// fixedLimit returns the limit of a key whose request asks for one, or 0 if keys find their own.
func (k *Keyed) fixedLimit(asked int) int {
	if asked <= 0 || k.config.Limit == 0 {
		return k.config.Limit
	}
	return min(asked, mostLimit)
}

// InFlight returns the number of a key's permits that have not ended. Its error is always nil.
func (k *Keyed) InFlight(_ context.Context, key string) (int, error) {
	k.mustBeMade()
	k.mu.Lock()
	l := k.limiters.find(table.IDOf(key))
	k.mu.Unlock()
	var s Stats
	if l != nil {
		l.addTo(&s)
	}
	return s.InFlight, nil
}

// Stats returns the counts of all keys together. It visits each.
func (k *Keyed) Stats() Stats {
	k.mustBeMade()
	s := k.counts.stats()
	s.Limit = k.config.Limit
	for l := range k.limiters.all {
		l.addTo(&s)
	}
	return s
}

// add returns the limiter of a key that may be new, or nil if there is no room.
func (k *Keyed) add(id table.ID) *Limiter {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l := k.limiters.find(id); l != nil {
		return l
	}
	if k.limiters.len == k.config.MaxKeys && !k.crowded.Load() {
		k.crowded.Store(true)
		for l := range k.limiters.all {
			k.dropIfIdle(l)
		}
	}
	if k.limiters.len == k.config.MaxKeys {
		return nil
	}
	if k.limiters.len <= k.config.MaxKeys/2 {
		k.crowded.Store(false)
	}
	l := k.newLimiter()
	l.id = id
	k.limiters.add(l)
	k.scheduleSweep()
	return l
}

// dropIfIdle needs the lock.
func (k *Keyed) dropIfIdle(l *Limiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.load(); w.isIdle() && l.word.CompareAndSwap(uint64(w), uint64(w|retired)) {
		k.limiters.remove(l)
	}
}

// dropIfCrowded must follow any change that can leave a key idle.
func (l *Limiter) dropIfCrowded() {
	if l.crowded.Load() && l.load().isIdle() {
		l.keys.mu.Lock()
		defer l.keys.mu.Unlock()
		l.keys.dropIfIdle(l)
	}
}

// scheduleSweep needs the lock. Its timer does not keep the table alive.
func (k *Keyed) scheduleSweep() {
	if k.sweeps || k.limiters.len == 0 {
		return
	}
	k.sweeps = true
	reference := weak.Make(k)
	time.AfterFunc(sweepInterval, func() {
		if k := reference.Value(); k != nil {
			k.sweep()
		}
	})
}

// sweep drops the keys that have been idle since the last one.
func (k *Keyed) sweep() {
	for l := range k.limiters.all {
		k.mu.Lock()
		// The first permit after an idle time has the limiter's own record, so any work since has moved that serial.
		if serial := l.own.serial.Load(); serial == l.idleSerial {
			k.dropIfIdle(l)
		} else if l.load().isIdle() {
			l.idleSerial = serial
		}
		k.mu.Unlock()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sweeps = false
	k.crowded.Store(k.crowded.Load() && k.limiters.len > k.config.MaxKeys/2)
	k.scheduleSweep()
}
