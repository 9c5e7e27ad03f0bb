package executor

import (
	"iter"
	"math"
	"math/bits"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

// Stats is a snapshot of one instant, in which
//
//	Accepted = Succeeded + Failed + Cancelled + Dropped + Pending + Running
//
// Each run of a periodic task counts as a task. A task that is retried counts once.
type Stats struct {
	Accepted, Succeeded, Failed, Cancelled, Dropped int64
	// Pending counts the tasks that wait for a time, a permit or a worker.
	Pending int64
	Running int64
	// Rejected counts the valid tasks that were not accepted, for want of room or after Shutdown.
	Rejected int64
	// Retries counts the failed runs that earned another attempt.
	Retries int64
	// Overruns counts the starts that periodic tasks missed. Under [Delay], it counts the runs longer than the period.
	// Under a [Schedule], the times that one run makes it skip count as one.
	Overruns int64
	// Lateness is from a task's time or permit to its start. Tasks that have neither are left out.
	Lateness Histogram
	// RunTime is the length of each run.
	RunTime Histogram
}

// Stats returns the counts of all the executor's tasks, those of its queues included. They are always kept.
func (e *Executor) Stats() Stats {
	e.mu.Lock()
	defer e.unlock()
	e.emptyInboxes()
	return e.counts.stats()
}

// Stats returns the counts of the queue's tasks.
func (q *Queue) Stats() Stats {
	q.lock()
	defer q.e.unlock()
	return q.counts.stats()
}

// Run describes one run of a task, to Config.OnRun.
type Run struct {
	// Key and Tag are the values of the task's options.
	Key string
	Tag any
	// Attempt is 1, or more for a retry.
	Attempt int
	// Lateness is from the task's time or permit to its start, or 0 if it had neither.
	Lateness time.Duration
	Duration time.Duration
	Err      error
}

// Histogram counts durations in buckets whose upper bounds double from 1 µs to about 18 minutes, and one for the rest.
type Histogram struct {
	counts [32]int64
	// seconds and rest add up to the sum. One Duration would overflow within a month under 4096 busy workers.
	seconds int64
	rest    time.Duration
}

func (h *Histogram) record(d time.Duration) {
	bucket := 0
	if d > time.Microsecond { // Brief tasks skip the arithmetic, which would be a tenth of their cost.
		bucket = min(bits.Len64(uint64((d-1)/time.Microsecond)), len(h.counts)-1)
	}
	h.counts[bucket]++
	h.rest += d
	if h.rest >= time.Hour {
		h.seconds, h.rest = h.seconds+int64(h.rest/time.Second), h.rest%time.Second
	}
}

// Buckets yields each bucket's inclusive upper bound and its own count, from the least. The last bound is the greatest Duration.
func (h Histogram) Buckets() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		for i, count := range h.counts {
			bound := time.Microsecond << i
			if i == len(h.counts)-1 {
				bound = tick.Never
			}
			if !yield(bound, count) {
				return
			}
		}
	}
}

// Count returns the number of durations.
func (h Histogram) Count() (total int64) {
	for _, count := range h.counts {
		total += count
	}
	return total
}

// Seconds returns the sum of the durations.
func (h Histogram) Seconds() float64 { return float64(h.seconds) + h.rest.Seconds() }

// Quantile returns the upper bound of the bucket that holds the quantile q, from 0 to 1. It is 0 for an empty histogram.
func (h Histogram) Quantile(q float64) time.Duration {
	total := h.Count()
	rank := min(max(int64(math.Ceil(min(q, 1)*float64(total))), 1), total)
	for bound, count := range h.Buckets() {
		rank -= count
		if rank <= 0 && count > 0 {
			return bound
		}
	}
	return 0
}
