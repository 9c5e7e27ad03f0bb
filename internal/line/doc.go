// Package line makes goroutines and executor.Queues take turns at a limit, so that no permit is wasted and nobody starves.
//
// The usual way to wait for a rate limit is to book the next free permit on arrival, and sleep until it is due. That fails under overload.
// Bookings reach far ahead, most callers give up before theirs is due, and a booking in the middle cannot be handed back, so the limit
// runs idle. Here a caller books nothing. It stands in a line, and one timer gives each permit to whoever is then at the front.
// Say that A, B and C wait at an empty limit of one a second, and B leaves: A goes after 1 s, and C after 2 s, not 3.
//
// # Words
//
//   - A [Line] is those who wait for one limit. It exists only while somebody does.
//   - A [Waiter] is what stands in it: one goroutine, or a group that shares a place, such as the tasks of one key of a queue.
//   - A [Lane] is the requests behind a waiter, of which the line sees only the first.
//   - A turn is a number that a waiter draws when it arrives, and again after each permit. The lowest is at the front,
//     except that a queue's priorities, and the headroom of a quota's tiers, come first.
//   - A [Hub] is the lock and the timer of lines that can affect one another, as those of a joint's parts do.
//
// # Local limits
//
// A waiter is charged only when its permit is due, so one who leaves has cost nothing, and a change of the limit has no booking to undo.
// Allow, Take and Decide are refused while a limit has a line, so they cannot take its tokens meanwhile.
//
// A timer fires late, and with a small burst that would lose permits. So the hub counts each permit as given at the time when
// it fell due. It goes back no further than [Lookback], which is 4 ms, so a stall is not followed by a flood.
//
// A waiter that needs several limits stands in the line of the one that holds it up, and keeps its turn when it moves to another.
// The oldest turn is thus at the front wherever it stands, which rules out starvation. A waiter that is not at the front of its line
// holds no place in another, so two cannot block each other. See local.go.
// A crowd that waits for the same several limits moves between their lines as one. See convoy.go.
//
// Reserve does book ahead. Before it may, the line books for its own first waiter, who is thus not overtaken. See booking.go.
//
// # Remote limits
//
// Redis, a quota or a user's own gate is called remote here, as all that can be done is to call its Decide. Such a call is a question.
// The line asks one for its first waiter, and sleeps as long as a refusal says. To keep a distant gate busy it books, but only about
// two round trips ahead. A question outlives its waiter: if that has left when the permit comes, the next of its key gets it.
// Keys that are refused by one limit share one line. See remote.go, pacing.go and cause.go.
// A request for several limits, not all of them local, stands in the line of whichever has refused it. See compound.go and standing.go.
// Waiters find the lines of a gate by its address, or else by its value. See identity.go.
//
// A question runs on a goroutine of the line. Once it is overdue, it no longer holds the line up. It is cancelled when its goroutine
// or task has left, or a later question for its key was answered 5 s ago. Until it ends, it keeps one task of a queue, and the tasks
// of that key from the first of another cost on. A distant gate gets as many questions at once as keep it busy, and a queue has
// at most one for each place of its Concurrency.
//
// The line books further ahead than two round trips if others wait at the limit, or take the permits that it was promised, so that
// a large cost gets its turn among other processes. A queue does so only within its tasks' MaxAge, and not with its last place
// while another key waits for that. Once a booked permit has found no waiter, lone waiters stop booking for a while, and queues
// stop booking early. A gate that is made for each call has no such memory: see scattered.go.
//
// # Known gaps
//
//   - While a joint's waiter at the front of one part waits for another, the first one's tokens lie unused, until they have refilled.
//   - At the shared capacity of a quota or of a hidden gate, a new key's first question goes straight to the gate, past the line.
//   - Where a gate names no limit, keys that lose a permit to one another ask in turn, and a large cost may wait behind small ones.
//   - Callers who each make a closure ask at random intervals of up to a second. They get no turns among other waiters, and a crowd
//     of them can leave a tenth of a limit without a burst unused.
//
// # Locks
//
// They are taken in this order: a hub, a lane, the limits. No code of the user's runs under any of them.
package line
