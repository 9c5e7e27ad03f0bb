// Package line makes goroutines and queues take turns at a limit, so that no permit is wasted and nobody starves.
//
// The usual way to wait for a rate limit is to book the next free permit on arrival, and sleep until it is due. That fails under overload.
// Bookings reach far ahead, most callers give up before theirs is due, and a booking in the middle cannot be handed back, so the limit
// runs idle. Here a caller books nothing. It stands in a line, and one timer gives each permit to whoever is then at the front.
// Say that A, B and C wait at a limit of one a second, and B leaves: A goes after 1 s, and C after 2 s, not 3.
//
// # Words
//
//   - A [Line] is those who wait for one limit. It exists only while somebody does.
//   - A [Waiter] is what stands in it: one goroutine, the goroutines of one key, or one key of a queue.
//   - A [Lane] is the requests behind a waiter, of which the line sees only the first.
//   - A turn is a number that a waiter draws when it arrives, and again after each permit. The lowest is at the front.
//   - A [Hub] is the lock and the timer of lines that can affect one another, as those of a joint's parts do.
//
// # Local limits
//
// A waiter is charged only when its permit is due, so one who leaves has cost nothing, and a change of the limit has no booking to undo.
// The tokens are safe meanwhile, as a limit that has a line refuses the immediate verbs.
//
// A timer fires late, and with a small burst that would lose permits. So the hub handles each event as of the time at which
// it was due, and dates the permit then. It goes back no further than Lookback, so a stall is not followed by a flood.
//
// A waiter that needs several limits stands in the line of the one that holds it up, and keeps its turn when it moves to another.
// The oldest turn is thus at the front wherever it stands, which rules out starvation. One that is behind another stands nowhere else,
// which rules out deadlock. See local.go.
//
// Only a caller who books ahead, as Reserve does, makes the line book too: for its front, first. See booking.go.
//
// # Remote limits
//
// Any other gate is called remote here, as all that can be done is to ask it. The line asks for its front, and sleeps as long as a
// refusal says. Questions belong to the line: if the waiter has left when the permit comes, the next of its key gets it.
// Keys that are refused by one limit share one line. See remote.go, pacing.go and cause.go.
//
// # Locks
//
// The order is a hub, then a lane, then the limits. No code of the user's runs under any of them.
package line
