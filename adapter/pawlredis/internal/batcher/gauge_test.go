package batcher

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/internal/testkit/check"
)

const ms = time.Millisecond

// serve shows a gauge a second of batches that leave every 10 ms, for a server with the given cost. It returns the time after that.
func serve(g *gauge, now, roundTrip, cost time.Duration, requests int) time.Duration {
	var done time.Duration
	for end := now + time.Second; now < end; now += 10 * ms {
		done = max(done, now+roundTrip) + time.Duration(requests)*cost
		g.observe(&batch{requests: requests, load: requests * int((done-now)/(10*ms))}, done, done-now)
	}
	return done
}

func TestGaugeFindsTheCostOfARequestAtAnyLoad(t *testing.T) {
	const cost = 100 * time.Microsecond
	for _, requests := range []int{20, 100, 300} { // The server can take 100.
		g := new(gauge)
		now := serve(g, 0, 200*ms, 0, 1)
		check.Equal(t, "the cost at first", g.cost(now), usualCost)
		now = serve(g, now, 200*ms, cost, requests)
		check.Equal(t, "the round trip", g.roundTrip, 200*ms)
		check.Equal(t, "the cost", g.cost(now).Round(cost/20), cost)
		check.Equal(t, "the cost a minute later", g.cost(now+time.Minute), usualCost)
	}
}

func TestGaugeCountsOnlyWhatTheServerHasYetToDo(t *testing.T) {
	const now = time.Second
	g := &gauge{roundTrip: 200 * ms, busy: float64(100 * ms), answered: 1000, measuredAt: now, servedAt: now}
	g.outstanding = 1500
	check.Equal(t, "with all of them on the wire", g.backlog(now, 200*ms), 0)
	g.promise(now, 1500)
	check.Equal(t, "if they came at once", g.backlog(now, 200*ms), 150*ms)
	g.outstanding = 5000
	check.Equal(t, "if the server is behind", g.backlog(now, 200*ms), 300*ms)
}

func TestGaugeDoesNotTakeQuickPlaceholdersForTheEndOfAStall(t *testing.T) {
	const now = time.Second
	for placeholders, falls := range map[int]bool{0: true, 99: false} {
		g := &gauge{roundTrip: 50 * ms, busy: float64(1000 * ms), answered: 10_000, measuredAt: now, servedAt: now}
		g.observe(&batch{requests: 100, placeholders: placeholders, load: 2000}, now, 50*ms)
		check.Equal(t, "the cost has fallen by a tenth", g.cost(now) < 90*time.Microsecond, falls)
	}
}

func TestLaneWithFewConnectionsLetsInOnlyWhatTheyCanCarryInTime(t *testing.T) {
	const now, cost = time.Second, 100 * time.Microsecond
	for _, c := range []struct {
		usable, outstanding int
		sinceLastBatch      time.Duration
		hasRoom             bool
	}{{8, 3000, 0, true}, {8, 4000, 0, false}, {1, 400, 0, true}, {1, 1000, 0, false}, {1, 1000, 150 * ms, true}, {1, 1500, 150 * ms, false}} {
		l := &lane{main: track{leftAt: now - c.sinceLastBatch}, connections: connections{open: c.usable}}
		l.gauge = gauge{roundTrip: 200 * ms, busy: float64(1000 * cost), answered: 1000, measuredAt: now, outstanding: c.outstanding}
		check.Equal(t, fmt.Sprintf("room within 500 ms for %+v", c), l.hasRoom(&l.main, nil, nil, &call{now: now, left: 500 * ms}), c.hasRoom)
	}
}

func TestLaneKeepsWithinItsClientsPools(t *testing.T) {
	for want, options := range map[connections]*redis.Options{
		{most: 8, mostForBypass: 2, open: 1}: {PoolSize: 2},
		{most: 3, mostForBypass: 1, open: 1}: {PoolSize: 4, PipelinePoolSize: -1},
		{most: 1, mostForBypass: 1, open: 1}: {MaxActiveConns: 1, PipelinePoolSize: -1},
	} {
		options.Network, options.Addr = "unix", filepath.Join(t.TempDir(), "unused")
		client := redis.NewClient(options)
		check.Equal(t, "connections", connectionsOf(client), want)
		check.Is(t, client.Close(), nil)
	}
}

func TestLaneTellsSilenceFromSlowness(t *testing.T) {
	const asked = time.Second
	for name, c := range map[string]struct {
		servedAt, now time.Duration
		load          int
		serving       bool
	}{
		"silent since the call":             {asked, asked + 200*ms, 1, false},
		"an answer while the call waited":   {asked + 300*ms, asked + 500*ms, 1, true},
		"a deadline just over a round trip": {asked - time.Second/2, asked + 60*ms, 1, true},
		"a heavy batch":                     {asked, asked + time.Second, 4000, true},
		"a heavy batch, for too long":       {asked, asked + 2*time.Second, 4000, false},
	} {
		l := &lane{gauge: gauge{roundTrip: 50 * ms, outstanding: c.load}, health: health{heardAt: c.servedAt}}
		l.underWay = []*batch{{leftAt: asked, load: c.load, backlog: c.load, trip: trip{sentAt: asked}}}
		check.Equal(t, name, !l.isSilent(c.now, c.now-asked), c.serving)
		l.underWay[0].trip.sentAt = 0
		check.Equal(t, name+", but in a handshake", l.isSilent(c.now, c.now-asked), false)
	}
}
