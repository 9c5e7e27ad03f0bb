package multiword

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/tick"
)

// bucket lets a one-word policy be a member of a Set.
type bucket struct {
	meter atomic.Meter
	// dateMatters is as in policy.Compiled.
	dateMatters bool
}

// Bucket returns the member that decides as meter does.
func Bucket(meter atomic.Meter, dateMatters bool) Member { return &bucket{meter, dateMatters} }

func (*bucket) Size() int { return 1 }

func (b *bucket) Limit() int64 { return b.meter.Limit() }

func (b *bucket) Reset(s []uint64, floor time.Duration) {
	s[0] = (*tick.Bucket)(&b.meter).StateFullAt(floor)
}

func (b *bucket) Admits(s []uint64, early, late time.Duration, n int64) bool {
	next, ok := b.meter.Take(atomic.State(s[0]), early, n)
	if ok && b.dateMatters && early != late {
		atLate, _ := b.meter.Take(atomic.State(s[0]), late, n)
		return atLate == next
	}
	return ok
}

func (b *bucket) Earliest(s []uint64, n int64) time.Duration {
	return b.meter.Earliest(atomic.State(s[0]), n)
}

func (b *bucket) Book(s []uint64, now, act time.Duration, n int64) {
	s[0] = uint64(b.meter.Book(atomic.State(s[0]), now, act, n))
}

func (b *bucket) Charge(s []uint64, now time.Duration, n int64) {
	s[0] = uint64(b.meter.Charge(atomic.State(s[0]), now, n))
}

func (b *bucket) Drain(s []uint64, now time.Duration, n int64) {
	s[0] = (*tick.Bucket)(&b.meter).Drain(s[0], now, n)
}

func (b *bucket) Refund(s []uint64, now time.Duration, n int64) {
	s[0] = uint64(b.meter.Refund(atomic.State(s[0]), now, n))
}

func (b *bucket) Remaining(s []uint64, now time.Duration) int64 {
	return b.meter.Remaining(atomic.State(s[0]), now)
}

func (b *bucket) FreshAt(s []uint64) time.Duration { return b.meter.FullAt(atomic.State(s[0])) }

func (b *bucket) GiveBack(s []uint64, mark uint64, now time.Duration, t tick.Take, n int64) (given int64) {
	s[0], given = (*tick.Bucket)(&b.meter).GiveBack(s[0], mark, now, t, n)
	return given
}

func (b *bucket) InUse(s []uint64, now time.Duration) int64 {
	return (*tick.Bucket)(&b.meter).InUse(s[0], now)
}

func (b *bucket) Carry(s []uint64, now time.Duration, from Member, old []uint64, keepsDebt bool) {
	if was, ok := from.(*bucket); ok {
		s[0] = uint64(CarryWord(&b.meter, now, &was.meter, atomic.State(old[0]), keepsDebt))
	} else {
		carryTokens(b, s, now, from, old, keepsDebt)
	}
}

// CarryWord is [Member.Carry] from one bucket to another.
func CarryWord(to *atomic.Meter, now time.Duration, from *atomic.Meter, old atomic.State, keepsDebt bool) atomic.State {
	return to.Carry(atomic.State((*tick.Bucket)(from).Trim(uint64(old), now, to.Limit(), keepsDebt)), now, from)
}
