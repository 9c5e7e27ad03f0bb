package pawlprom

import (
	"math"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl/executor"
)

// Executor returns the collector of an executor's [executor.Stats], which include the tasks of its queues.
func Executor(name string, e *executor.Executor) prometheus.Collector {
	return tasks("executor", named("executor", name, e), e.Stats)
}

// Queue returns the collector of a queue's [executor.Stats].
func Queue(name string, q *executor.Queue) prometheus.Collector {
	return tasks("queue", named("queue", name, q), q.Stats)
}

// tasks takes one snapshot for each scrape, so that its counts add up.
func tasks(kind string, labels prometheus.Labels, stats func() executor.Stats) prometheus.Collector {
	desc := func(name, help string, variable ...string) *prometheus.Desc {
		return prometheus.NewDesc("pawl_"+kind+"_"+name, help, variable, labels)
	}
	var (
		accepted = desc("accepted_tasks_total", "Tasks that were accepted. Each run of a periodic task is one.")
		rejected = desc("rejected_tasks_total", "Tasks that were not accepted, for want of room or after shutdown.")
		ended    = desc("ended_tasks_total", "Accepted tasks that have ended, by their outcome.", "outcome")
		pending  = desc("pending_tasks", "Tasks that wait for a time, a permit or a worker.")
		running  = desc("running_tasks", "Tasks that are running.")
		retries  = desc("retries_total", "Failed runs that earned another attempt.")
		overruns = desc("overruns_total", "Starts that periodic tasks missed.")
		lateness = desc("lateness_seconds", "Time from a task's time or permit to its start.")
		runTime  = desc("run_duration_seconds", "Length of each run.")
	)
	return prometheus.CollectorFunc(func(to chan<- prometheus.Metric) {
		s := stats()
		counter := func(d *prometheus.Desc, n int64, outcome ...string) {
			to <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n), outcome...)
		}
		counter(accepted, s.Accepted)
		counter(rejected, s.Rejected)
		counter(ended, s.Succeeded, "succeeded")
		counter(ended, s.Failed, "failed")
		counter(ended, s.Cancelled, "cancelled")
		counter(ended, s.Dropped, "dropped")
		counter(retries, s.Retries)
		counter(overruns, s.Overruns)
		to <- prometheus.MustNewConstMetric(pending, prometheus.GaugeValue, float64(s.Pending))
		to <- prometheus.MustNewConstMetric(running, prometheus.GaugeValue, float64(s.Running))
		to <- histogram(lateness, s.Lateness)
		to <- histogram(runTime, s.RunTime)
	})
}

// histogram keeps every second bound, as each is a series.
func histogram(d *prometheus.Desc, h executor.Histogram) prometheus.Metric {
	cumulative := map[float64]uint64{}
	var total uint64
	keep := true
	for bound, count := range h.Buckets() {
		total += uint64(count)
		if keep && bound < math.MaxInt64 {
			cumulative[bound.Seconds()] = total
		}
		keep = !keep
	}
	return prometheus.MustNewConstHistogram(d, total, h.Seconds(), cumulative)
}
