package shard

import (
	"sync/atomic"
	"unsafe"

	"github.com/pawl/pawl/internal/cacheline"
)

const (
	// reserveShare is the inverse of the share of a burst that stripes may hold.
	reserveShare = 16
	// minLease is the least lease that saves more than it costs.
	minLease = 4
	// maxLease already makes the visit to the centre a negligible share of a token's cost.
	maxLease = 1024

	// A stripe holds a count of tokens, or is busy: its tokens are on their way to or from the centre.
	// Only the goroutine that made it busy ends that, so a stripe never stands for more than one lease.
	busy = 1 << 30
	// sealed freezes a stripe with its count.
	sealed = 1 << 31

	stripeSize = int(unsafe.Sizeof(atomic.Uint32{}))
)

// Stripes holds tokens leased from a central bucket, one stock per shard, so that spending one
// takes no clock and writes no shared cache line.
//
// The stripes never hold more than [Stripes.Reserve] tokens, counting those in transit.
// A centre whose burst is smaller by that much therefore keeps the bound of the whole. All methods are lock-free.
type Stripes struct {
	// words holds stripe i at i*stride.
	words         []atomic.Uint32
	count, stride uint32
	lease         uint32
	picker        cacheline.Picker

	_ cacheline.Pad
	// stocked is false only if a search found nothing and no lease has ended since.
	// It spares each refusal a look at every stripe.
	stocked atomic.Bool
	_       cacheline.Pad
}

// NewStripes returns stripes for a bucket of the given burst, filled or empty.
// It returns nil if the plan is invalid, or a sixteenth of the burst is too little to lease.
func NewStripes(p Plan, burst int64, filled bool) *Stripes {
	count := min(int64(p.Shards), burst/reserveShare/minLease)
	if count < 1 || p.Validate() != nil {
		return nil
	}
	s := &Stripes{
		count:  uint32(count),
		stride: uint32(p.Stride / stripeSize),
		lease:  uint32(min(burst/reserveShare/count, maxLease)),
	}
	words := make([]atomic.Uint32, (s.count+1)*s.stride)
	toBoundary := -uintptr(unsafe.Pointer(&words[0])) % uintptr(p.Stride)
	s.words = words[int(toBoundary)/stripeSize:]
	if filled {
		for i := range s.count {
			s.stripe(i).Store(s.lease)
		}
		s.stocked.Store(true)
	}
	return s
}

func (s *Stripes) stripe(i uint32) *atomic.Uint32 { return &s.words[i*s.stride] }

// Reserve returns the most tokens that the stripes hold together.
func (s *Stripes) Reserve() int64 { return int64(s.count) * int64(s.lease) }

// LeaseSize returns the tokens in one lease.
func (s *Stripes) LeaseSize() int64 { return int64(s.lease) }

// Spend takes a token from the caller's own stripe, if it has one.
func (s *Stripes) Spend() bool {
	caller := cacheline.Self()
	for {
		stripe := s.stripe(s.picker.Shard(caller, s.count))
		tokens := stripe.Load()
		if !spendable(tokens) {
			return false
		}
		if stripe.CompareAndSwap(tokens, tokens-1) {
			return true
		}
		s.picker.Move(caller)
	}
}

func spendable(tokens uint32) bool { return tokens-1 < maxLease }

// Lease restocks the caller's stripe, if it is empty, and spends one of the new tokens.
// take must remove [Stripes.LeaseSize] tokens from the centre, on a clock that it reads itself, or report false.
func (s *Stripes) Lease(take func() bool) bool {
	caller := cacheline.Self()
	stripe := s.stripe(s.picker.Shard(caller, s.count))
	if !stripe.CompareAndSwap(0, busy) {
		// Another goroutine shares the stripe, or this call lies deeper in the stack than Spend and has found another one.
		s.picker.Move(caller)
		return false
	}
	if !take() {
		stripe.CompareAndSwap(busy, 0)
		return false
	}
	// If the stripe was sealed meanwhile, the rest of the lease counts as spent.
	stripe.CompareAndSwap(busy, s.lease-1)
	if !s.stocked.Load() {
		s.stocked.Store(true)
	}
	return true
}

// Steal takes a token from any stripe that has one.
func (s *Stripes) Steal() bool {
	if !s.stocked.Load() {
		return false
	}
	if s.search() {
		return true
	}
	// Clear, then look again: a lease that this search misses ends later, and sets the flag itself.
	s.stocked.Store(false)
	if !s.search() {
		return false
	}
	s.stocked.Store(true)
	return true
}

func (s *Stripes) search() bool {
	for i := range s.count {
		stripe := s.stripe(i)
		for tokens := stripe.Load(); spendable(tokens); tokens = stripe.Load() {
			if stripe.CompareAndSwap(tokens, tokens-1) {
				return true
			}
		}
	}
	return false
}

// Drain empties the stripes. It passes each one's tokens to give, which returns them to the centre.
func (s *Stripes) Drain(give func(tokens int64)) {
	for i := range s.count {
		stripe := s.stripe(i)
		for tokens := stripe.Load(); spendable(tokens); tokens = stripe.Load() {
			if stripe.CompareAndSwap(tokens, busy) {
				give(int64(tokens))
				stripe.CompareAndSwap(busy, 0)
				break
			}
		}
	}
}

// Seal ends all spending and returns the tokens left. Every caller gets the same answer.
func (s *Stripes) Seal() int64 {
	var left int64
	for i := range s.count {
		left += int64(s.stripe(i).Or(sealed) &^ (sealed | busy))
	}
	return left
}
