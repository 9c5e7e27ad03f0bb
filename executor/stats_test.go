package executor_test

import (
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestStatsAndHookDescribeRuns(t *testing.T) {
	var runs []executor.Run
	bubble(t, executor.Config{Workers: 1, OnRun: func(run executor.Run) { runs = append(runs, run) }}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{})
		check.Must(q.Submit(r.task("", 100*ms), executor.Key("k")))
		check.Must(r.After(30*ms, r.failing("", executor.RetryAfter(errBoom, ms)), executor.Tag(7), executor.Retry(executor.Backoff{Attempts: 2})))
		r.sleep(50 * ms)
		check.Same(t, "pending and running", []int64{r.Stats().Pending, r.Stats().Running, q.Stats().Pending, q.Stats().Running}, 1, 1, 0, 1)
		r.drain()
		check.Is(t, runs[1].Err, errBoom)
		check.Same(t, "runs", runs,
			executor.Run{Key: "k", Attempt: 1, Duration: 100 * ms},
			executor.Run{Tag: 7, Attempt: 1, Lateness: 70 * ms, Err: runs[1].Err},
			executor.Run{Tag: 7, Attempt: 2})

		s := r.Stats()
		check.Same(t, "counts", []int64{s.RunTime.Count(), s.Lateness.Count(), q.Stats().RunTime.Count()}, 3, 2, 1)
		check.Same(t, "sums", []float64{s.RunTime.Seconds(), s.Lateness.Seconds()}, 0.1, 0.07)
		check.Same(t, "quantiles", []time.Duration{s.RunTime.Quantile(0.5), s.RunTime.Quantile(0.99), q.Stats().Lateness.Quantile(1)},
			time.Microsecond, 131072*time.Microsecond, 0)
	})
}

func TestInFlight(t *testing.T) {
	check.Equal(t, "workers", check.Must(executor.InFlight(pawl.PerSecond(200), 51*ms)), 11)
	check.Equal(t, "at least one", check.Must(executor.InFlight(pawl.PerSecond(0), 0)), 1)
	check.Is(t, check.Error(executor.InFlight(pawl.Rate{Count: 1}, ms)), pawl.ErrInvalid, "period")
	check.Is(t, check.Error(executor.InFlight(pawl.PerSecond(1), -ms)), pawl.ErrInvalid, "-1ms")
}
