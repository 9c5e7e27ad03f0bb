package pawl

import (
	"fmt"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
)

var (
	// ErrNever means that waiting cannot help. Errors that wrap it name the cause.
	ErrNever = limiter.ErrNever
	// ErrFull means that the key table or the leaky bucket's queue is full.
	ErrFull = limiter.ErrFull
	// ErrInvalid is wrapped by every error about a malformed policy, option or argument.
	ErrInvalid = misuse.ErrInvalid
)

var (
	errNilOption = fmt.Errorf("%w option: it is nil", ErrInvalid)
	errNilGate   = fmt.Errorf("%w gate: it is nil", ErrInvalid)
	errNilKeyed  = fmt.Errorf("%w gate: its Keyed is nil", ErrInvalid)
)
