package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/limiter"
)

// Decision is the answer to a request. Fields that do not apply are zero.
type Decision struct {
	Allowed bool
	// Never marks a refusal that waiting cannot help: the cost is negative or above Limit, or the rate is 0 and the tokens are spent.
	Never bool
	// Full marks a request for which there was no room: a new key at a full table, or a call that Redis could not answer in time.
	// Unless [AdmitWhenFull] let it pass, RetryAfter is a positive guess.
	Full bool
	// Degraded marks a decision that the limit's store did not make, as it was down or overloaded. It says nothing of the key's true state.
	Degraded bool
	// Delay is how long to wait before acting on a permit that was booked ahead.
	Delay time.Duration
	// RetryAfter is the wait after which the same request, MaxWait included, passes if no one else takes. It is never short, and up to 2 µs long.
	RetryAfter time.Duration
	// Limit is the most that can be taken at once.
	Limit int64
	// Remaining is what can be taken at once after this decision, from 0 to Limit.
	Remaining int64
	// ResetAfter is the time until the state equals a fresh one. It is 0 if that never happens.
	ResetAfter time.Duration
}

// Request is a question to a [Gate].
type Request struct {
	// Key selects whose limit applies, at a gate that has keys.
	Key string
	// Cost is the tokens wanted. 0 means 1, so that a forgotten field is not a free pass.
	Cost int64
	// MaxWait lets the gate book a permit up to this far ahead. A negative one counts as 0.
	MaxWait time.Duration
}

func (r Request) cost() int64 { return (*limiter.Request)(&r).Tokens() }
