package fuzz

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/layered"
)

// FuzzLayers plays each script with DecideAll, and then with WaitAll for a caller who has no time to wait.
func FuzzLayers(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		subject := layered.Subject{Sleep: time.Sleep, NewGate: func(_ string, p pawl.Policy) pawl.Gate {
			return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p)))
		}}
		layered.Play(t, *s, subject)
		time.Sleep(time.Until(time.Now().Truncate(cycle).Add(cycle)))
		subject.Decide = waitAllInHaste
		layered.Play(t, *s, subject)
	})
}

// cycle is a whole number of days, and of each of the model's windows.
const cycle = 24 * time.Hour

func waitAllInHaste(ctx context.Context, checks ...pawl.Check) (pawl.Ticket, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Nanosecond)
	defer cancel()
	ticket, err := pawl.WaitAll(ctx, checks...)
	if !ticket.Allowed && (errors.Is(err, pawl.ErrNever) || errors.Is(err, context.DeadlineExceeded)) {
		err = nil
	}
	return ticket, err
}
