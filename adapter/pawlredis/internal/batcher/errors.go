package batcher

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pawl/pawl"
)

var (
	// ErrClosed is the error of a call after Close.
	ErrClosed = errors.New("pawlredis: the limit is closed")
	// ErrBusy means that a call was not sent, as it could not have been answered in time.
	ErrBusy = fmt.Errorf("%w: Redis cannot answer in time", pawl.ErrFull)

	errDown   = errors.New("the server is taken for down until it answers again")
	errSilent = fmt.Errorf("%w: earlier calls have had no reply: %w", errDown, os.ErrDeadlineExceeded)
)

func errOverdue(timeout time.Duration) error {
	return fmt.Errorf("no reply within %v: %w", timeout, os.ErrDeadlineExceeded)
}

// lateError is why a call has run out of time, though its server was not silent.
type lateError struct{ cause error }

func (e *lateError) Error() string { return e.cause.Error() }
func (e *lateError) Unwrap() error { return e.cause }

// IsBusy reports whether an error comes from overload, and not from an outage.
func IsBusy(err error) bool {
	_, late := errors.AsType[*lateError](err)
	return late || errors.Is(err, ErrBusy)
}

// MayHaveRun reports whether a call that has failed could have taken effect.
func MayHaveRun(err error) bool {
	return !errors.Is(err, ErrBusy) && !errors.Is(err, errDown) && !errors.Is(err, ErrClosed) && !isReply(err)
}
