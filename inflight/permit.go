package inflight

import (
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/adaptive"
)

// Permit is one place. End it with Done, Overloaded or Release. Only the first of those calls counts, from whichever goroutine,
// so one can be deferred. The zero Permit is harmless.
//
// Each copy of a Permit can free a place, so share a pointer.
type Permit struct {
	// One of the two is set.
	limiter *Limiter
	release func()
	// began is as in adaptive.Sample. state is its Level, or 0 for work that is not timed, until it is atomically set to ended.
	// With a fifth field, the compiler would copy a Permit through memory, which doubles the cost of a limiter.
	began time.Duration
	state int32
}

const (
	ended = -1
	// hurried is added to the state of work that had too little time until its deadline. If that times out, the back end is not to blame.
	hurried = 1 << 30
)

// NewPermit is for those who write a [Gate]. It returns a permit that calls release when it ends.
func NewPermit(release func()) Permit { return Permit{release: release} }

// Done says that the work has ended, and that its time counts.
func (p *Permit) Done() {
	if level, first := p.end(); first {
		if level != 0 {
			p.report(level, false)
		}
		p.limiter.free()
	}
}

// Overloaded says that the work has timed out or was pushed back. An adaptive limit falls if that befalls over 5% of the work.
// If the deadline left the work less time than it often takes, this is as Done.
func (p *Permit) Overloaded() {
	if level, first := p.end(); first {
		p.limiter.counts.overloads.Add(1)
		if level != 0 {
			p.report(level, true)
		}
		p.limiter.free()
	}
}

// Release says that the work has ended in a way that tells nothing about the back end, as when it failed before it got there.
func (p *Permit) Release() {
	if level, first := p.end(); first {
		if level != 0 {
			p.limiter.discard(p.began)
		}
		p.limiter.free()
	}
}

// end reports whether this call has ended the permit, and must tell its limiter.
func (p *Permit) end() (level int32, first bool) {
	level = atomic.SwapInt32(&p.state, ended)
	if level != ended && p.release != nil {
		p.release()
	}
	return level, level != ended && p.limiter != nil
}

func (p *Permit) report(level int32, overloaded bool) {
	p.limiter.learn(adaptive.Sample{Began: p.began, Ended: p.limiter.now(), Level: int(level &^ hurried), Overloaded: overloaded && level&hurried == 0})
}
