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

func TestLaneTellsSilenceFromSlowness(t *testing.T) {
	const asked = time.Second
	for name, c := range map[string]struct {
		servedAt, now time.Duration
		load          int
		serving       bool
	}{
		"silent since the call":             {asked, asked + 200*ms, 1, false},
		"an answer while the call waited":   {asked + 70*ms, asked + 500*ms, 1, true},
		"a deadline just over a round trip": {asked - time.Second/2, asked + 60*ms, 1, true},
		"a heavy batch":                     {asked, asked + time.Second, 4000, true},
		"a heavy batch, for too long":       {asked, asked + 2*time.Second, 4000, false},
	} {
		l := &lane{gauge: gauge{roundTrip: 50 * ms, servedAt: c.servedAt, outstanding: c.load}}
		l.underWay = []*batch{{leftAt: asked, load: c.load, backlog: c.load}}
		check.Equal(t, name, l.isServing(c.now, asked, false), c.serving)
	}
}
