package batcher

import (
	"math"
	"time"
)

const (
	// maxOutstanding is the most requests for one server that are waiting to leave or under way.
	maxOutstanding = 1 << 16
	// Up to light requests delay nobody much, and are never a reason to refuse.
	light = 256
	// usualCost is the time for one request on a server that has nothing else to do.
	usualCost = 10 * time.Microsecond
	// slowCost is the time for one request that a server may take without being thought silent.
	slowCost = 250 * time.Microsecond
	// A delay below jitter says nothing about the server.
	jitter = 10 * time.Millisecond
	// A cost that is not measured again halves in this time, so that a stall is not held against the server for ever.
	halfLife = 10 * time.Second
)

// gauge foretells how long a call to a server will take: the round trip without load, and the time to work off the backlog.
//
// The server counts as busy whenever a batch has been out for longer than the round trip. That time, divided by the requests
// answered, is what a request costs, whether the server is saturated or not. Its lane's lock guards it.
type gauge struct {
	// roundTrip follows the replies under a light load. It is 0 until there has been one.
	roundTrip time.Duration
	// outstanding counts the requests that have not been answered.
	outstanding int
	// busy and answered are sums of nanoseconds and of requests, in which older batches fade. The latest ended at measuredAt.
	busy, answered float64
	measuredAt     time.Duration
	// servedAt is when a script was last known to run, or 0.
	servedAt time.Duration
	// promisedUntil is when the server will have had the time for all the calls that have been let in or announced.
	promisedUntil time.Duration
}

// cost returns the server's time for one request.
func (g *gauge) cost(now time.Duration) time.Duration {
	return max(time.Duration(g.fadedBusy(now)/max(g.answered, light)), usualCost)
}

func (g *gauge) fadedBusy(now time.Duration) float64 {
	return math.Ldexp(g.busy, -int((now-g.measuredAt)/halfLife))
}

// backlog returns how long a new request would wait for the server. Work up to overlap is done while its calls are on the wire.
//
// The work outstanding shows how far the server is behind. But a distant one has much of that on the wire, and it would fall idle
// if all were let in at once and came back at once. So work is also let in no faster than the server's pace.
func (g *gauge) backlog(now, overlap time.Duration) time.Duration {
	return max(time.Duration(g.outstanding)*g.cost(now)-overlap, g.promisedUntil-now, 0)
}

// promise sets the time for so many requests aside, or frees it if the number is negative.
func (g *gauge) promise(now time.Duration, requests int) {
	g.promisedUntil = max(g.promisedUntil, now) + time.Duration(requests)*g.cost(now)
}

// overdue returns the requests that have been out for longer than the round trip.
func (g *gauge) overdue(now time.Duration, underWay []*batch) (requests int) {
	for _, b := range underWay {
		if now-b.leftAt > g.roundTrip {
			requests += b.requests
		}
	}
	return requests
}

// observe learns from a batch that has been served.
func (g *gauge) observe(b *batch, now, roundTrip time.Duration) {
	switch {
	case g.roundTrip == 0 || roundTrip < g.roundTrip:
		g.roundTrip = max(roundTrip, 1)
	case b.load <= light: // Under more load, the rise would be that of the queue.
		g.roundTrip += (roundTrip - g.roundTrip) / 8
	}
	// The batch cannot have cost more than its whole delay. If that is far below what was thought, the sums hold a stall that is over.
	work := b.requests - b.placeholders
	if roundTrip-g.roundTrip < time.Duration(work)*g.cost(now)/2 && work >= light/distantSenders {
		g.busy *= 0.75
	}
	g.noteBusy(b, now, min(roundTrip-g.roundTrip, now-g.servedAt))
	g.servedAt = now
}

// noteBusy takes the time that the server has spent on a batch. Under a light load, that is mostly the network's jitter,
// and so can only show that the cost is lower than was thought.
func (g *gauge) noteBusy(b *batch, now, busy time.Duration) {
	if b.load <= light && busy >= time.Duration(b.requests)*g.cost(now) {
		return
	}
	keep := 1 - float64(b.requests)/float64(2*max(b.load, 2*light)) // The sums cover about two turnovers of the requests outstanding.
	g.busy, g.answered = keep*g.fadedBusy(now)+float64(busy), keep*g.answered+float64(b.requests)
	g.measuredAt = now
}

// excusedUntil returns the time until which a server that is merely slow may be at work on a batch.
func (g *gauge) excusedUntil(b *batch) time.Duration {
	if b.load <= light {
		return b.leftAt
	}
	// A server takes turns between connections, so a run of each later batch may go before it too.
	return b.leftAt + g.roundTrip + time.Duration(b.backlog+distantSenders*maxKeys)*slowCost
}

// patience returns the shortest silence that can mean an outage. A caller's deadline may be shorter, and proves nothing.
func (g *gauge) patience() time.Duration {
	if g.outstanding > light {
		return 2*g.roundTrip + 10*jitter
	}
	return g.roundTrip*3/2 + jitter/2
}
