//go:build unix

package pawlredis

import (
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

const floodSpan = 3 * time.Second

var roundTrips = []time.Duration{ms, 50 * ms, 200 * ms}

// deadlineFor leaves a call some room beyond so many round trips.
func deadlineFor(trips int, roundTrip time.Duration) time.Duration {
	return 200*ms + time.Duration(trips)*roundTrip*5/4
}

// tally counts the outcomes of a load.
type tally struct {
	offered                       int
	admitted, refused, full, late atomic.Int64
	// unchecked counts the requests that were admitted without Redis.
	unchecked atomic.Int64
}

func (c *tally) add(d pawl.Decision, err error) {
	switch {
	case err != nil:
		c.late.Add(1)
	case d.Allowed && d.Degraded:
		c.unchecked.Add(1)
	case d.Allowed:
		c.admitted.Add(1)
	case d.Degraded:
		c.full.Add(1)
	default:
		c.refused.Add(1)
	}
}

func (c *tally) answered() int64 { return c.admitted.Load() + c.refused.Load() }

func (c *tally) String() string {
	return fmt.Sprintf("offered %d, admitted %d, refused %d, full %d, late %d, unchecked %d",
		c.offered, c.admitted.Load(), c.refused.Load(), c.full.Load(), c.late.Load(), c.unchecked.Load())
}

func flood(g pawl.Gate, perSecond int, deadline time.Duration, key func(i int) string) *tally {
	c := new(tally)
	c.offered = redistest.Offer(perSecond, floodSpan, func(i int) { c.add(within(deadline, g, key(i))) })
	return c
}

func TestLongFloodOnOneKeyKeepsTheLimitAndSparesOthers(t *testing.T) {
	needsLong(t)
	for _, roundTrip := range roundTrips {
		for name, mode := range map[string]Option{"no mode": Timeout(time.Second), "FailOpen": FailOpen(), "FailClosed": FailClosed(), "FallBack": FallBack(check.Must(pawl.New(pawl.Unlimited())))} {
			t.Run(fmt.Sprint(roundTrip, " ", name), func(t *testing.T) {
				client, _ := redistest.Start(t).Distant(roundTrip)
				l := open(t, client, "test", policy("100/s burst 20"), Timeout(time.Second), mode)
				atOnce(100, func(i int) { check.Is(t, ask(l, "warm"+strconv.Itoa(i)), nil) })
				var loads [2]*tally
				atOnce(2, func(i int) {
					loads[i] = flood(l, []int{30_000, 50}[i], deadlineFor(1, roundTrip), func(int) string { return strconv.Itoa(i) })
				})
				hot, other := loads[0], loads[1]
				t.Logf("the flood: %v; another key: %v", hot, other)
				possible := 20 + int64(100*floodSpan.Seconds())
				if passed := hot.admitted.Load() + hot.unchecked.Load(); passed > possible+10 || passed < possible*9/10 {
					t.Errorf("%d passed, of %d that could", passed, possible)
				}
				check.Equal(t, "admitted for the other key", other.admitted.Load(), int64(other.offered))
			})
		}
	}
}

// capacity is the keys in a second that a server can take in the tests of overload.
const capacity = 8000

func slowClient(s *redistest.Server, roundTrip time.Duration) *redis.Client {
	client, proxy := s.Distant(roundTrip)
	proxy.SetCapacity(capacity)
	return client
}

// overload offers a gate from half to ten times what its server can carry, and checks each step.
func overload(t *testing.T, g pawl.Gate, perSecond int, deadline time.Duration, key func(i int) string, after func(*tally)) {
	flood(g, 100, deadline, func(i int) string { return "warm" + key(i) })
	for _, load := range []float64{0.5, 1, 2, 10} {
		memory := make(chan runtime.MemStats, 1)
		time.AfterFunc(floodSpan-100*ms, func() {
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			memory <- stats
		})
		c, peak := flood(g, int(load*float64(perSecond)), deadline, key), <-memory
		t.Logf("%4.1f times %d a second: %v; %d MB", load, perSecond, c, (peak.HeapInuse+peak.StackInuse)>>20)
		check.Equal(t, "admitted without Redis", c.unchecked.Load(), 0)
		if least := min(0.99*load, 0.85) * float64(perSecond) * floodSpan.Seconds(); float64(c.answered()) < least {
			t.Errorf("only %d were answered", c.answered())
		}
		if peak.HeapInuse+peak.StackInuse > 256<<20 {
			t.Error("that is too much memory")
		}
		after(c)
	}
}

func TestLongOverloadIsNoOutage(t *testing.T) {
	needsLong(t)
	for _, roundTrip := range roundTrips {
		t.Run(roundTrip.String(), func(t *testing.T) {
			l := open(t, slowClient(redistest.Start(t), roundTrip), "test", policy("1/h burst 5"), Timeout(time.Second), FailOpen())
			overload(t, l, capacity, deadlineFor(1, roundTrip), strconv.Itoa, func(*tally) {})
		})
	}
}

func TestLongOverloadSpendsOnlyTheCreditThatIsServed(t *testing.T) {
	needsLong(t)
	const accounts, credit = 2000, 1000
	for _, roundTrip := range roundTrips {
		for trips, shared := range map[int]pawl.Policy{1: pawl.Unlimited(), 3: policy("1000000/s")} {
			t.Run(fmt.Sprint(roundTrip, " in ", trips), func(t *testing.T) {
				s := redistest.Start(t)
				near, q := onCredit(s.Admin, shared), onCredit(slowClient(s, roundTrip), shared, Timeout(time.Second), FailOpen())
				atOnce(accounts, func(i int) { check.Is(t, near.TopUp(ctx, strconv.Itoa(i), credit, ""), nil) })
				var served int64
				// An admission under a shared limit asks for its account twice.
				overload(t, q, capacity/min(trips, 2), deadlineFor(trips, roundTrip), func(i int) string { return strconv.Itoa(i % accounts) }, func(c *tally) {
					served += c.admitted.Load()
					becomes(t, "credit spent", func() int64 {
						var spent atomic.Int64
						atOnce(accounts, func(i int) { spent.Add(credit - balance(near, strconv.Itoa(i)).Credit) })
						return spent.Load()
					}, served)
				})
			})
		}
	}
}

func TestLongThroughputDoesNotDependOnTheRoundTrip(t *testing.T) {
	needsLong(t)
	for _, roundTrip := range roundTrips {
		client, _ := redistest.Start(t).Distant(roundTrip)
		l := open(t, client, "test", policy("1/h burst 100"), Timeout(time.Second), FailOpen())
		atOnce(100, func(i int) { check.Is(t, ask(l, "warm"+strconv.Itoa(i)), nil) })
		for _, rate := range []int{30_000, 60_000, 100_000} {
			c := flood(l, rate, deadlineFor(2, roundTrip), func(i int) string { return strconv.Itoa(i % 50_000) })
			t.Logf("%v, asked for %d a second: %v", roundTrip, rate, c)
			if c.answered() < 30_000*int64(floodSpan.Seconds())*9/10 || c.unchecked.Load() > 0 {
				t.Error("too few were answered by Redis")
			}
		}
	}
}

func TestLongCallsWithoutDeadlinesEndInAboutTheTimeout(t *testing.T) {
	needsLong(t)
	client, _ := redistest.Start(t).Distant(200 * ms)
	l := open(t, client, "test", policy("1/h"), Timeout(time.Second))
	check.Is(t, ask(l, "warm"), nil)
	for _, calls := range []int{15_000, 150_000} {
		c := tally{offered: calls}
		var longest atomic.Int64
		atOnce(calls, func(i int) {
			start := time.Now()
			c.add(l.Decide(ctx, pawl.Request{Key: fmt.Sprint(calls, i)}))
			for took := int64(time.Since(start)); longest.Load() < took; {
				longest.Store(took)
			}
		})
		t.Logf("%v; the longest took %v", &c, time.Duration(longest.Load()))
		if c.late.Load() > 0 || time.Duration(longest.Load()) > 2*time.Second {
			t.Error("want no errors, and no call of much over a second")
		}
	}
}
