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
	// began and level are as in adaptive.Sample. level is 0 for work that is not timed.
	began time.Duration
	level int32
	// ended is changed atomically.
	ended uint32
}

// NewPermit is for those who write a [Gate]. It returns a permit that calls release when it ends.
func NewPermit(release func()) Permit { return Permit{release: release} }

// Done says that the work has ended, and that its time counts.
func (p *Permit) Done() {
	if p.end() {
		if p.level != 0 {
			p.report(false)
		}
		p.limiter.free()
	}
}

// Overloaded says that the work has timed out or was pushed back. An adaptive limit falls if that befalls over 5% of the work.
func (p *Permit) Overloaded() {
	if p.end() {
		p.limiter.counts.overloads.Add(1)
		if p.level != 0 {
			p.report(true)
		}
		p.limiter.free()
	}
}

// Release says that the work has ended in a way that tells nothing about the back end, as when it failed before it got there.
func (p *Permit) Release() {
	if p.end() {
		p.limiter.free()
	}
}

// end reports whether this call has ended the permit, and must tell its limiter.
func (p *Permit) end() bool {
	if atomic.SwapUint32(&p.ended, 1) != 0 {
		return false
	}
	if p.release != nil {
		p.release()
	}
	return p.limiter != nil
}

func (p *Permit) report(overloaded bool) {
	p.limiter.learn(adaptive.Sample{Began: p.began, Ended: p.limiter.now(), Level: int(p.level), Overloaded: overloaded})
}
