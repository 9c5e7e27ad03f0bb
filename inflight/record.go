package inflight

import (
	"sync"
	"sync/atomic"
	"time"
)

// record is the state that all copies of a [Permit] share. It serves one permit after another, so none allocates.
//
// A permit ends by a compare-and-swap that advances the serial from the permit's own. Only one call can win that, and
// the serial never comes back, so a stale copy cannot end a later permit. A call that loses touches nothing else.
// The other fields thus need no lock: whoever makes the permit writes them, and then only the winner uses them.
type record struct {
	serial atomic.Uint64
	// limiter is whose place the permit holds. For a permit of another gate it is nil, and release is set.
	limiter *Limiter
	timing  timing
	release func()
}

// timing is how a permit's work began. It is zero for work that is not timed.
type timing struct {
	// level and began are as in adaptive.Sample. level is at least 1.
	level int32
	// hurried marks work that had too little time until its deadline. If it times out, the back end is not to blame.
	hurried bool
	began   time.Duration
}

// outcome is the way in which a permit ends.
type outcome uint8

const (
	done outcome = iota
	overloaded
	released
)

// records has those that no permit is using. They are zero but for their serials.
var records = sync.Pool{New: func() any { return new(record) }}

// recordFor returns an unused record for the admission that has left the word w.
//
// Work that is alone in flight, as that of most keys is, gets the limiter's own record and skips the pool. That record
// is unused then, because a permit is finished with its record before it frees its place.
func (l *Limiter) recordFor(w word) *record {
	if w.isAlone() {
		return &l.own
	}
	r := records.Get().(*record)
	r.limiter = l
	return r
}

func (r *record) permit() Permit { return Permit{r, r.serial.Load()} }

// end ends the permit that has the serial, unless it has ended. r is nil for the zero Permit.
func (r *record) end(serial uint64, how outcome) {
	if r == nil || !r.serial.CompareAndSwap(serial, serial+1) { // Linearizes: the end.
		return
	}
	l := r.limiter
	if l == nil {
		release := r.release
		r.recycle()
		release()
		return
	}
	if how == overloaded {
		l.counts.overloads.Add(1)
	}
	if r.timing.level != 0 {
		l.report(r.timing, how)
		r.timing = timing{}
	}
	if r != &l.own {
		r.recycle()
	}
	l.free()
}

// recycle gives a record back to the pool. A stale copy of its permit then keeps nothing else alive.
func (r *record) recycle() {
	r.limiter, r.release = nil, nil
	records.Put(r)
}
