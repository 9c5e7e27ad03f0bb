package pawl

import (
	"errors"
	"fmt"
)

var (
	// ErrNever means that waiting cannot help. Errors that wrap it name the cause.
	ErrNever = errors.New("pawl: the request can never pass")
	// ErrFull means that the key table or the leaky bucket's queue is full.
	ErrFull = errors.New("pawl: no room to wait")
	// ErrInvalid is wrapped by every error about a malformed policy, option or argument.
	ErrInvalid = errors.New("pawl: invalid")
)

var (
	errNilOption = fmt.Errorf("%w option: it is nil", ErrInvalid)
	errNilGate   = fmt.Errorf("%w gate: it is nil", ErrInvalid)
)

// These are made once, so that a refusal allocates nothing.
var (
	errNegativeCost = fmt.Errorf("%w: its cost is negative", ErrNever)
	errAboveLimit   = fmt.Errorf("%w: its cost is above the limit", ErrNever)
	errNoRefill     = fmt.Errorf("%w: the tokens are spent and will not come back, as when the rate is 0", ErrNever)
)

// whyNever returns the cause of a decision that has Never set.
func whyNever(d *Decision, cost int64) error {
	switch {
	case cost < 0:
		return errNegativeCost
	case cost > d.Limit:
		return errAboveLimit
	}
	return errNoRefill
}
