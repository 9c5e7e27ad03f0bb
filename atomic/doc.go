// Package atomic holds the lock-free state machines under pawl's limiters: the GCRA counter and the
// stepped token bucket. Most programs want package pawl, which adds a clock, waiting and policies.
//
// A bucket's whole state is one [State]: the instant at which it is full again. A [Meter] is the pure
// arithmetic on that state, a [Word] stores it, and a [Counter] joins the two on a cache line of its own.
//
// Nothing here reads a clock or starts a goroutine. Every time is a [time.Duration] since an epoch
// of the caller's choosing, and a negative one counts as the epoch.
package atomic
