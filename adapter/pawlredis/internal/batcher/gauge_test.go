package batcher

import (
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/check"
)

const ms = time.Millisecond

// serve shows a gauge a second of batches that each have an eighth of the load, and returns the time after that.
func serve(g *gauge, now time.Duration, load int, latency time.Duration) time.Duration {
	for end := now + time.Second; now < end; now += latency / 8 {
		g.observe(&batch{requests: max(load/8, 1), load: load}, now, latency)
	}
	return now
}

func TestGaugeCountsOnWhatAStrainedServerHasAnswered(t *testing.T) {
	g := new(gauge)
	now := serve(g, 0, 1, 50*ms)
	check.Equal(t, "5,000 fit in 200 ms at first", g.fits(now, 200*ms, 0, 5000), true)

	now = serve(g, now, 500, 100*ms) // That is 5,000 a second.
	check.Equal(t, "the round trip", g.roundTrip, 50*ms)
	check.Equal(t, "700 fit", g.fits(now, 200*ms, 0, 700), true)
	check.Equal(t, "800 fit", g.fits(now, 200*ms, 0, 800), false)

	now = serve(g, now, 10, 50*ms)
	check.Equal(t, "700 fit after a light load", g.fits(now, 200*ms, 0, 700), true)
	check.Equal(t, "1,400 fit then", g.fits(now, 200*ms, 0, 1400), false)
	for end := now + time.Second; now < end; now += ms {
		g.noteRefusal(now)
	}
	check.Equal(t, "1,400 fit after a second of refusals without strain", g.fits(now, 200*ms, 0, 1400), true)
	check.Equal(t, "the cost a minute later", g.cost(now+time.Minute), usualCost)
}

func TestGaugeTakesAQuickServerAtADistanceForUnstrained(t *testing.T) {
	g := new(gauge)
	now := serve(g, serve(g, 0, 1, 200*ms), 6000, 220*ms)
	g.outstanding = 6000
	check.Equal(t, "the cost", g.cost(now), usualCost)
	check.Equal(t, "most requests are only on the wire", g.backlog() < 1000, true)
}

func TestGaugeTellsSilenceFromSlowness(t *testing.T) {
	g := &gauge{roundTrip: 50 * ms, servedAt: time.Second}
	check.Equal(t, "it answered while the call waited", g.isServing(1500*ms, 900*ms), true)
	check.Equal(t, "it has been silent since the call reached it", g.isServing(1500*ms, 990*ms), false)
	check.Equal(t, "a light batch has no excuse", g.excusedUntil(&batch{leftAt: time.Second, load: light}), time.Second)
	check.Equal(t, "a heavy one has", g.excusedUntil(&batch{leftAt: time.Second, load: 4000, backlog: 4000}) > 2*time.Second, true)
}
