package inflight

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/adaptive"
	"github.com/pawl/pawl/internal/cacheline"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// Limiter is one limit on work in flight. Make one with [New]. It needs no closing.
//
// A fixed limit admits and releases without a lock or an allocation while nobody waits. An adaptive one takes a short lock when work ends.
type Limiter struct {
	// What untimed work uses comes first, up to own's level, so that it lies in one cache line.

	// id is the key of a limiter in a table. It never changes.
	id   table.ID
	word atomic.Uint64
	*shared
	// toTime is how many more permits are to be timed, besides those that the word picks.
	// It never falls under an adaptive limit.
	toTime atomic.Int32
	// watchesForStall is set while a timer is. mu guards it.
	watchesForStall bool
	// own is the record of the permit that was admitted while nothing else was in flight.
	own record

	// unhurried is the least time until its deadline that work needs for a timeout to count. stallsAt is the finder's.
	unhurried, stallsAt atomic.Int64
	// idleSerial is own's serial when a sweep last found the key idle. The table's lock guards it.
	idleSerial uint64

	// mu guards the rest, and all changes of the word but admissions and releases.
	mu   sync.Mutex
	line line
	// finder is nil under a fixed limit.
	finder *adaptive.Finder
}

// shared is what the limiters of a table have in common.
type shared struct {
	config Config
	// crowded is set from when the table is full until it is half empty. It then has no idle keys, so finding room
	// needs no search.
	crowded atomic.Bool
	clock   clock.Clock
	// keys is nil for a limiter on its own.
	keys   *Keyed
	counts counts
}

func newShared(c Config) (s *shared, err error) {
	s = new(shared)
	s.clock.Start()
	s.config, err = c.checked()
	return s, err
}

// New returns a limiter with nothing in flight. Its error wraps [pawl.ErrInvalid].
func New(c Config) (*Limiter, error) {
	s, err := newShared(c)
	if err != nil {
		return nil, err
	}
	return s.newLimiter(), nil
}

func (s *shared) newLimiter() *Limiter {
	l, limit := &Limiter{shared: s}, s.config.Limit
	if limit == 0 {
		l.finder = adaptive.NewFinder(s.config.Min, s.config.Max)
		limit = l.finder.Limit()
	}
	l.own.limiter = l
	l.word.Store(uint64(newWord(limit)))
	l.toTime.Store(samplesToLearn)
	l.stallsAt.Store(int64(tick.Never))
	return l
}

func (l *Limiter) mustBeMade() {
	if l.shared == nil {
		panic("inflight: the zero Limiter is not usable: make one with inflight.New")
	}
}

func (l *Limiter) load() word { return word(l.word.Load()) }

func (l *Limiter) now() time.Duration {
	early, _ := l.clock.Bounds()
	return early
}

// take admits a newcomer if there is a place. It returns the word that it has left, or 0.
func (l *Limiter) take() word {
	for backoff := cacheline.FirstBackoff; ; backoff = backoff.Pause() {
		w := word(l.word.Load()) // With load, this function would be too large to inline.
		if !w.admits() {
			return 0
		}
		if l.word.CompareAndSwap(uint64(w), uint64(w+admission)) {
			return w + admission
		}
	}
}

// permit returns that of the admission which has left the word w.
func (l *Limiter) permit(ctx context.Context, w word) Permit {
	if l.isTimed(w) {
		return l.timedPermit(w, l.deadlineOf(ctx))
	}
	return l.recordFor(w).permit()
}

func (l *Limiter) isTimed(w word) bool { return w.isSampled() || l.toTime.Load() > 0 }

// isPlain reports whether permit would only return l.own.permit(). Callers ask first, as permit is too large to inline.
func (l *Limiter) isPlain(w word) bool { return w.isAlone() && !l.isTimed(w) }

func (l *Limiter) deadlineOf(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return deadline.Sub(l.clock.Epoch())
	}
	return tick.Never
}

func (l *Limiter) timedPermit(w word, deadline time.Duration) Permit {
	r, now := l.recordFor(w), l.now()
	r.timing = timing{level: int32(w.inFlight()), began: now, hurried: deadline < now+time.Duration(l.unhurried.Load())}
	return r.permit()
}

// TryAcquire returns a permit if there is a place now, and nobody waits for it.
func (l *Limiter) TryAcquire() (Permit, bool) {
	if w := l.take(); w != 0 {
		return l.permit(context.Background(), w), true
	}
	l.mustBeMade()
	l.refuse()
	return Permit{}, false
}

// Acquire waits in line for a permit. Its error is ctx's, or wraps [ErrRefused]: if the line is full, or as soon as
// the work could no longer end by ctx's deadline, going by how long work has taken lately.
func (l *Limiter) Acquire(ctx context.Context) (Permit, error) {
	if err := ctx.Err(); err != nil {
		return Permit{}, err
	}
	switch w := l.take(); {
	case w == 0:
		return l.await(ctx, &Request{MaxWait: tick.Never})
	case !l.isPlain(w):
		return l.permit(ctx, w), nil
	}
	return l.own.permit(), nil
}

// Admit is Acquire with a priority and a bound on the wait.
func (l *Limiter) Admit(ctx context.Context, r Request) (Permit, error) {
	if err := ctx.Err(); err != nil {
		return Permit{}, err
	}
	switch w := l.take(); {
	case w == 0:
		return l.await(ctx, &r)
	case !l.isPlain(w):
		return l.permit(ctx, w), nil
	}
	return l.own.permit(), nil
}

// Stats returns the limit and the counts.
func (l *Limiter) Stats() Stats {
	l.mustBeMade()
	s := l.counts.stats()
	l.addTo(&s)
	return s
}

func (l *Limiter) addTo(s *Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.load()
	s.Limit, s.InFlight, s.Waiting = max(s.Limit, w.limit()), s.InFlight+w.inFlight(), s.Waiting+l.line.len()
}

// setLimit needs the lock. Work that is in flight beyond the limit goes on.
func (l *Limiter) setLimit(limit int) {
	if change := limit - l.load().limit(); change != 0 {
		l.word.Add(uint64(change) << limitShift)
		l.serveLine()
	}
}

// free gives a place back.
func (l *Limiter) free() {
	if word(l.word.Add(^uint64(0)))&hasLine != 0 {
		l.mu.Lock()
		l.serveLine()
		l.mu.Unlock()
	}
	if l.crowded.Load() { // This spares most permits a call.
		l.dropIfCrowded()
	}
}
