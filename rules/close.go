package rules

import (
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"
)

// retiredFor is how long a gate that has left the rules is remembered for Close. Work that began under it may still hold a lease.
const retiredFor = time.Hour

var errClosed = errors.New("rules: the Set is closed")

// Close closes all that the makers have returned, as far as that is an [io.Closer]. On Redis, that hands back tokens and leases,
// so call it before the client's Close. Reload then fails, and a second Close does nothing. A Set with the zero Options needs no closing.
//
// A gate inside [pawl.Wrap] has no Close, and is yours to close. One that left the rules over an hour ago may be left to the garbage collector.
func (s *Set) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stores := slices.Collect(maps.Keys(s.closers))
	s.closers = nil
	// Each may wait for a server that is down, so they do that together.
	errs := make([]error, len(stores))
	var wg sync.WaitGroup
	for i, made := range stores {
		wg.Go(func() { errs[i] = made.closer().Close() })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// closer returns nil if there is nothing to close.
func (s *store) closer() io.Closer {
	c, _ := s.gate.(io.Closer)
	if s.inFlight != nil {
		c, _ = s.inFlight.(io.Closer)
	}
	return c
}

// forgetRetired keeps reloads from adding up without bound. The caller holds mu.
func (s *Set) forgetRetired() {
	now := time.Now()
	for _, l := range s.current().limits {
		for _, made := range l.stores {
			if made.closer() != nil {
				s.closers[made] = now
			}
		}
	}
	maps.DeleteFunc(s.closers, func(_ *store, inForceAt time.Time) bool { return now.Sub(inForceAt) > retiredFor })
}
