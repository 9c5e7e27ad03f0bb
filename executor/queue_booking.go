package executor

import (
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// This file says how far a lane may book ahead at a remote gate. Without bookings, each permit would wait for a round trip.

// bookUntil is line.Want.BookUntil, for the lane's next task. A permit can pass to the tasks behind that, so it is of use until the last of them expires.
// A booking takes a slot, so it does not take the last one while another key could use that.
func (l *lane) bookUntil(t *task, freeSlots int) time.Duration {
	q := l.queue
	switch {
	case freeSlots <= 1 && l.othersAreReady():
		return 0
	case q.config.MaxAge > 0:
		return tick.Add(q.e.epoch+t.spec.flow.waiting.of(t.rank()).tail.at, q.config.MaxAge)
	}
	return tick.Never
}

// othersAreReady reports whether a flow of another lane waits for a worker.
func (l *lane) othersAreReady() bool {
	others := l.queue.ready.len
	return l.flow != nil && (others > 1 || others == 1 && l.flow.state != ready)
}

// mayBookAhead returns how many permits the lane may have on the way without a worker for them: as many as its queue has just started.
// It goes by that rate, and not by what the gate offers. A fixed window frees all its tokens at once, and to book them all would start tasks in a flood.
func (l *lane) mayBookAhead() int {
	if !l.bookedAhead || l.othersAreReady() {
		return 0
	}
	return max(l.queue.booked.count(l.queue.e.now)-1, 0)
}

// recentCount counts the events of the last period or two.
type recentCount struct {
	period            time.Duration
	current, previous int
}

const recentPeriod = time.Millisecond

func (r *recentCount) count(now time.Duration) int {
	switch period := now / recentPeriod; period {
	case r.period:
	case r.period + 1:
		*r = recentCount{period: period, previous: r.current}
	default:
		*r = recentCount{period: period}
	}
	return r.current + r.previous
}

func (r *recentCount) add(now time.Duration) {
	r.count(now)
	r.current++
}
