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
	// Without strain, the rate that is counted on doubles in this time, and so many times faster while calls are being refused.
	doublingTime, haste = 10 * time.Second, 10
)

// gauge foretells how long a call to a server will take: the round trip without load, and the time to work off the backlog.
//
// It takes the server to be as quick as usual, until a batch shows strain by taking longer than that explains. Then it counts only on
// the rate at which the server has been answering, and slowly on more while there is no more strain. Its lane's lock guards it.
type gauge struct {
	// roundTrip follows the replies under a light load. It is 0 until there has been one.
	roundTrip time.Duration
	// outstanding counts the requests that have not been answered, and calls those that they stand for.
	outstanding, calls int
	// load and latency are running means of the requests outstanding and of the time to a reply.
	// By Little's law, their quotient is the rate of answers.
	load, latency float64
	// servedAt is when a script was last known to run, and strainedAt when a batch last showed strain. Both begin as 0.
	servedAt, strainedAt time.Duration
	// refusing is the time since strainedAt in which calls were being refused, up to the last of them at busyAt.
	refusing, busyAt time.Duration
}

// rate returns the answers in a nanosecond that the server has shown it can give, or 0.
func (g *gauge) rate() float64 { return g.load / max(g.latency, 1) }

// backlog returns the requests that are waiting for the server. As many as it answers in a round trip are only on the wire.
func (g *gauge) backlog() int { return max(g.outstanding-int(g.rate()*float64(g.roundTrip)), 0) }

// cost returns the delay that each request of the backlog adds.
func (g *gauge) cost(now time.Duration) time.Duration {
	if g.strainedAt == 0 {
		return usualCost
	}
	doublings := float64(now-g.strainedAt+haste*g.refusing) / float64(doublingTime)
	return max(time.Duration(math.Exp2(-doublings)/g.rate()), usualCost)
}

func (g *gauge) noteRefusal(now time.Duration) {
	if now > g.busyAt {
		g.refusing, g.busyAt = g.refusing+min(now-g.busyAt, jitter), now
	}
}

// fits reports whether a call would be answered within the time left, if it waits so long to leave and so many requests go before it.
func (g *gauge) fits(now, left, wait time.Duration, ahead int) bool {
	if ahead <= light {
		return g.roundTrip <= left
	}
	return g.roundTrip+wait+time.Duration(ahead)*g.cost(now) <= left
}

// observe learns from a batch that has been served.
func (g *gauge) observe(b *batch, now, roundTrip time.Duration) {
	g.servedAt = now
	switch {
	case g.roundTrip == 0 || roundTrip < g.roundTrip:
		g.roundTrip = max(roundTrip, 1)
	case b.load <= light: // Under more load, the rise would be that of the queue.
		g.roundTrip += (roundTrip - g.roundTrip) / 8
	}
	g.noteLatency(b, now, roundTrip+b.waited)
}

func (g *gauge) noteLatency(b *batch, now, latency time.Duration) {
	load := float64(b.load)
	strained := b.load > light && latency > g.roundTrip*5/4+jitter+time.Duration(b.load)*usualCost*3/2
	if strained {
		g.strainedAt, g.refusing = now, 0
	} else if load <= g.rate()*float64(latency) { // A server that was asked for less has not become slower.
		return
	}
	share := float64(b.requests) / (2 * max(load, g.load)) // The means cover about two turnovers of the requests outstanding.
	g.load += share * (load - g.load)
	g.latency += share * (float64(latency) - g.latency)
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
