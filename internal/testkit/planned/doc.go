// Package planned moves keys among policies, and accounts among tiers, wherever the limits keep their state.
//
// Each answer is checked twice. An audit (audit.go) knows only what was asked and answered, and holds the subject to
// the promises: a policy's own requests never exceed it, no key is worse off than empty, and a lone caller who obeys
// RetryAfter is admitted. A naive model (states.go, counters.go) then gives the exact answer.
//
// Every request is made, and every booking acts, at a whole second. Every rate regains a power of two of the 64 parts
// of a token in a second. So nothing is ever rounded, and all answers are whole microseconds.
package planned
