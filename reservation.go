package pawl

import "github.com/pawl/pawl/internal/limiter"

// Reservation is a decision that may have booked a permit ahead. Copies share one booking.
type Reservation struct {
	Decision
	// booking is nil if there is nothing to cancel.
	booking *limiter.Booking
}

func newReservation(d limiter.Decision, b *limiter.Booking) Reservation {
	return Reservation{Decision: Decision(d), booking: b}
}

// Cancel gives up the permit. The tokens go back only if the permit is not yet due, nothing was taken after it,
// and the policy is unchanged. Otherwise its slot stays empty, so two callers never get one slot
// that a Refund or a Reset has not paid for.
// To give back a permit that had no Delay, use Refund.
//
// Only the first call on any copy has an effect. It is harmless on a refused or zero Reservation.
func (r Reservation) Cancel() { r.booking.Cancel() }
