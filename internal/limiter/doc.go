// Package limiter is the engine behind pawl's Limiter, Keyed and Joint: it keeps the states of local limits, and changes them safely.
// The arithmetic is in package policy, and the waiting in package line.
//
// # The verbs
//
// Take, Reserve, Peek, Refund, Charge and Cancel are written once, as an op that runs on a policy.State (op.go).
// A [Limiter] and a [Keyed] differ only in how they find that state: in a generation (generation.go), or in a table (keyed_state.go).
// A [Joint] holds the states of its parts, and runs an op on each (together.go).
//
// An op on a one-word state loads the word, works out the next one and stores it by compare-and-swap, again if that fails.
// An op on any other state first holds the word, as package latch describes.
//
// # The fast path
//
// Most requests are for tokens now, at a limit that has no pause and no line. take.go and joint_take.go answer those
// without an op, and by the fast clock. They must give the answers of op.go, and a test in package pawl compares the two.
//
// # Times
//
// A time is a Duration since the limiter's epoch, which is when it was made. Several limiters meet on the scale of line.Now.
package limiter
