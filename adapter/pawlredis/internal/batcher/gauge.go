package batcher

import "time"

const (
	// maxOutstanding is the most requests for one server that are waiting to leave or under way.
	maxOutstanding = 1 << 16
	// A backlog below light delays nobody much, and is never a reason to refuse.
	light = 256
	// firstCost is the time for one request until that has been measured. No server takes less than leastCost.
	firstCost, leastCost = 10 * time.Microsecond, 2 * time.Microsecond
)

// gauge foretells how long a call to a server will take: the round trip without load, and the time to work off the backlog.
// Its lane's lock guards it.
type gauge struct {
	// roundTrip follows the quickest replies under a light load. It is 0 until there has been one.
	roundTrip time.Duration
	// cost is the delay that each request of the backlog adds, in this process or on the server.
	cost time.Duration
	// outstanding counts the requests that have not been answered, and calls those that they stand for.
	outstanding, calls int
	// recent is the batches that were answered within the last round trip, oldest first, and flow the sum of their requests.
	recent []answered
	flow   int
	// servedAt is when a script was last known to run, or 0.
	servedAt time.Duration
}

type answered struct {
	at       time.Duration
	requests int
}

// backlog returns the requests that are waiting for the server. As many as it answers in a round trip are only on the wire.
func (g *gauge) backlog(now time.Duration) int {
	for len(g.recent) > 0 && now-g.recent[0].at > g.roundTrip {
		g.flow, g.recent = g.flow-g.recent[0].requests, g.recent[1:]
	}
	return max(g.outstanding-g.flow, 0)
}

// fits reports whether a call would be answered within the time left, if it waits so long to leave.
// weight is how many times over the backlog counts, and extra is added to it.
func (g *gauge) fits(now, left, wait time.Duration, weight, extra int) bool {
	backlog := g.backlog(now) + extra
	if backlog < light {
		return g.roundTrip <= left
	}
	return g.roundTrip+wait+time.Duration(weight*backlog)*g.cost <= left
}

// observe learns from a batch that has been served. waited is how long it was kept from leaving by a lack of senders or of CPU.
func (g *gauge) observe(b *batch, now, roundTrip, waited time.Duration) {
	g.servedAt = now
	g.recent, g.flow = append(g.recent, answered{now, b.requests}), g.flow+b.requests
	switch {
	case g.roundTrip == 0 || roundTrip < g.roundTrip:
		g.roundTrip = max(roundTrip, 1)
	case b.backlog < light: // Under more load, the rise would be that of the queue.
		g.roundTrip += (roundTrip - g.roundTrip) / 8
	}
	sample := min(g.cost, firstCost)
	if b.backlog >= light/2 {
		// One stall must not count for much.
		sample = min((roundTrip-g.roundTrip+waited)/time.Duration(b.backlog), 3*g.cost)
	}
	g.cost = max(g.cost+(sample-g.cost)/4, leastCost)
}

// isServing reports whether the server has been at work lately, for a caller who has waited in vain since the given time.
func (g *gauge) isServing(now, since time.Duration) bool {
	if g.servedAt == 0 {
		// The first connection may still be on its way. A crowd must not be told of an outage that the timeout has yet to show.
		return g.calls >= light
	}
	waited := now - since
	return now-g.servedAt < max(waited/2, min(waited, 2*g.roundTrip))
}
