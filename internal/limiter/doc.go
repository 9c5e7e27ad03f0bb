// Package limiter is the engine behind pawl's local limits: it keeps their states, and changes them safely.
// The arithmetic is in package policy, and the waiting in package line.
//
// # One limit
//
// Take, Reserve, Peek, Refund, Charge and Cancel are written once, as an op that runs on a policy.State (op.go).
// A [Limiter] and a [Keyed] differ only in how they find that state: in a generation (generation.go), or in a table (keyed_state.go).
// An op on a one-word state loads the word, works out the next one and stores it by compare-and-swap, again if that fails.
// An op on any other state first holds the word (hold.go), as package latch describes.
//
// A key on a plan, and a quota's account, are keys of a Keyed like any other: see keyed_hold.go and book.go.
//
// # Several limits
//
// A request that must pass several limits is a list of layers, each a [Store], a key and a cost. pawl.DecideAll makes that list
// of its checks, a joint has it ready, a quota is two layers, and a waiter tries the same list again. [Decide] charges all or none:
//
//	Decide         layer.go         tries the fast path, and then the general one
//	decideAtOnce   layer_fast.go    finds each word, reads the clock once, judges without writing, and only then swaps the words
//	decideInTurn   transaction.go   lets those who wait go first, holds every state, and runs an op on each
//
// Each layer then has its own decision, and the receipt by which its cost can be corrected (settle.go).
//
// # The fast paths
//
// Most requests are for tokens now, at limits that have no pause and no line. take.go and layer_fast.go answer those
// without an op, and by the fast clock. They must give the answers of op.go, and a test in package pawl compares the two.
// taker.go does the same for the workers of a queue.
//
// # Times
//
// A time is a Duration since the limiter's epoch, which is when it was made. Several limiters meet on the scale of line.Now.
package limiter
