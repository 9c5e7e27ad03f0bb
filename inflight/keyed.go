package inflight

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/pawl/pawl/internal/table"
)

// sweepInterval is the least time for which an idle key keeps what it has learnt, unless the table is crowded.
const sweepInterval = time.Minute

// Keyed is a limit on work in flight for each key. Make one with [NewKeyed]. It needs no closing.
//
// A known key is as a [Limiter], and takes about 330 bytes however long it is, or 1 kB with an adaptive limit.
// It is forgotten within two minutes of its last work, or sooner if the table is full.
type Keyed struct {
	*shared
	// limiters maps a table.Name to its *Limiter. Only the holder of mu changes it, or len.
	limiters sync.Map
	// crowded is set from when the table is full until it is half empty. It then has no idle keys, so finding room needs no search.
	crowded atomic.Bool

	// mu comes before the lock of any limiter.
	mu  sync.Mutex
	len int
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
	name := table.StringName[string](r.Key)
	found, _ := k.limiters.Load(name)
	l, _ := found.(*Limiter)
	for ; ; l = nil {
		if err := ctx.Err(); err != nil {
			return Permit{}, err
		}
		if l == nil {
			l = k.add(name)
		}
		if l == nil {
			k.counts.refused.Add(1)
			return Permit{}, errTableFull
		}
		if limit := cmp.Or(min(max(r.Limit, 0), mostLimit), k.config.Limit); l.finder == nil && limit != l.load().limit() {
			l.mu.Lock()
			l.setLimit(limit)
			l.mu.Unlock()
		}
		if w := l.take(); w != 0 {
			return l.permit(ctx, w), nil
		}
		if p, err := l.await(ctx, &r); err != errRetired { //nolint:errorlint // It is never wrapped.
			return p, err
		}
	}
}

// Stats returns the counts of all keys together. It visits each.
func (k *Keyed) Stats() Stats {
	k.mustBeMade()
	s := k.counts.stats()
	s.Limit = k.config.Limit
	for l := range k.all {
		l.addTo(&s)
	}
	return s
}

func (k *Keyed) all(yield func(*Limiter) bool) {
	k.limiters.Range(func(_, l any) bool { return yield(l.(*Limiter)) })
}

// add returns the limiter of a key that may be new, or nil if there is no room.
func (k *Keyed) add(name table.Name[string]) *Limiter {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l, ok := k.limiters.Load(name); ok {
		return l.(*Limiter)
	}
	if k.len == k.config.MaxKeys && !k.crowded.Load() {
		k.crowded.Store(true)
		for l := range k.all {
			k.dropIfIdle(l)
		}
	}
	if k.len == k.config.MaxKeys {
		return nil
	}
	if k.len <= k.config.MaxKeys/2 {
		k.crowded.Store(false)
	}
	l := k.newLimiter()
	l.name = name
	k.limiters.Store(name, l)
	k.len++
	k.scheduleSweep()
	return l
}

// dropIfIdle needs the lock.
func (k *Keyed) dropIfIdle(l *Limiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.load(); w.isIdle() && l.word.CompareAndSwap(uint64(w), uint64(w|retired)) {
		k.limiters.Delete(l.name)
		k.len--
	}
}

// dropIfCrowded must follow any change that can leave a key idle.
func (k *Keyed) dropIfCrowded(l *Limiter) {
	if k.crowded.Load() && l.load().isIdle() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.dropIfIdle(l)
	}
}

// scheduleSweep needs the lock. Its timer does not keep the table alive.
func (k *Keyed) scheduleSweep() {
	if k.sweeps || k.len == 0 {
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

// sweep drops the keys that have admitted nothing since the last one.
func (k *Keyed) sweep() {
	for l := range k.all {
		k.mu.Lock()
		if w := l.load(); w == l.swept {
			k.dropIfIdle(l)
		} else {
			l.swept = w
		}
		k.mu.Unlock()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sweeps = false
	k.crowded.Store(k.crowded.Load() && k.len > k.config.MaxKeys/2)
	k.scheduleSweep()
}
