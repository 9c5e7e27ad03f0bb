//go:build unix

package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/panjf2000/ants/v2"
	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// BenchmarkPace1M submits a million tasks at once, to start at 100,000 a second.
func BenchmarkPace1M(b *testing.B) {
	const perSecond, burst = 100_000, 1000
	pace := func(name string, runAll func(task func())) {
		impl(b, name, func(b *testing.B) {
			var ran atomic.Int64
			peak, before, start := watchMemory(), cpuTime(), time.Now()
			for range b.N {
				runAll(func() { ran.Add(1) })
			}
			b.ReportMetric(float64(ran.Load()-burst*int64(b.N))/time.Since(start).Seconds(), "tasks/s")
			perItem(b, cpuTime()-before, million, "cpu-ns/task")
			b.ReportMetric(float64(peak()), "peak-B")
			noTime(b)
		})
	}
	pace("pawl", func(run func()) {
		e := check.Must(executor.New(executor.Config{}))
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: newLimiter(pawl.GCRA(pawl.PerSecond(perSecond), burst))}))
		task := func(context.Context) error { run(); return nil }
		for range million {
			check.Must(q.Submit(task))
		}
		check.Must(0, e.Wait(context.Background()))
	})
	pace("xtime", func(run func()) {
		l := rate.NewLimiter(perSecond, burst)
		var wg sync.WaitGroup
		task := func() {
			check.Must(0, l.Wait(context.Background()))
			run()
			wg.Done()
		}
		wg.Add(million)
		for range million {
			go task()
		}
		wg.Wait()
	})
}

// queue has a paced queue's whole path, without the waiting. The peer is a channel, two workers and x/time/rate's Wait.
func queue(b *testing.B, gate pawl.Gate, submit func(q *executor.Queue, i int), limiterFor func(i int) *rate.Limiter, byKey bool) {
	ours := func(name string, workers int, c executor.QueueConfig) {
		c.Gate = gate
		impl(b, name, func(b *testing.B) {
			e := check.Must(executor.New(executor.Config{Workers: workers}))
			q := check.Must(e.NewQueue(c))
			b.ReportAllocs()
			for i := range b.N {
				submit(q, i)
			}
			check.Must(0, e.Wait(b.Context()))
		})
	}
	ours("pawl", 0, executor.QueueConfig{})
	ours("pawl-2-workers", 2, executor.QueueConfig{}) // Its tasks wait for a worker, and so are put in order.
	if byKey {
		ours("pawl-ordered", 0, executor.QueueConfig{Ordered: true})
		ours("pawl-per-key", 0, executor.QueueConfig{PerKey: 4})
		ours("pawl-ordered-2-workers", 2, executor.QueueConfig{Ordered: true})
	}
	impl(b, "channel", func(b *testing.B) {
		type job struct {
			i   int
			run executor.Task
		}
		jobs := make(chan job, 4096)
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				for job := range jobs {
					check.Must(0, limiterFor(job.i).Wait(context.Background()))
					check.Must(0, job.run(context.Background()))
				}
			})
		}
		for i := range b.N {
			jobs <- job{i, nothing}
		}
		close(jobs)
		wg.Wait()
	})
}

func BenchmarkQueue(b *testing.B) {
	peer := rate.NewLimiter(plenty, plenty)
	queue(b, newLimiter(open), func(q *executor.Queue, _ int) { check.Must(q.Submit(nothing)) }, func(int) *rate.Limiter { return peer }, false)
}

// The peer's map is filled beforehand, and needs no lock.
func BenchmarkKeyedQueue(b *testing.B) {
	const count = 10_000
	keys, peers := keysOf(address, count), map[string]*rate.Limiter{}
	for _, key := range keys {
		peers[key] = rate.NewLimiter(10, perKey)
	}
	queue(b, pawl.KeyedGate(check.Must(pawl.NewKeyed[string](keyPolicy))),
		func(q *executor.Queue, i int) { check.Must(q.Submit(nothing, executor.Key(keys[i%count]))) },
		func(i int) *rate.Limiter { return peers[keys[i%count]] }, true)
}

// BenchmarkScaleStream maps ten million numbers on two workers, and reads the results in order.
func BenchmarkScaleStream(b *testing.B) {
	const count = 10 * million
	numbers := func(yield func(int) bool) {
		for i := 0; i < count && yield(i); {
			i++
		}
	}
	impl(b, "pawl", func(b *testing.B) {
		peak := watchMemory()
		for range b.N {
			next := 0
			for n, err := range executor.MapStream(b.Context(), numbers, func(_ context.Context, n int) (int, error) { return n, nil }, executor.StreamConfig[int]{Workers: 2}) {
				if n != next || err != nil {
					b.Fatal(n, next, err)
				}
				next++
			}
		}
		b.ReportMetric(float64(peak()), "peak-B")
		perItem(b, b.Elapsed(), count, "ns/op")
	})
}

// BenchmarkRun2M runs two million empty tasks from one submitter, on two workers where there is a choice.
func BenchmarkRun2M(b *testing.B) {
	const count, workers = 2 * million, 2
	run := func(name string, runAll func(task func())) {
		impl(b, name, func(b *testing.B) {
			var ran atomic.Int64
			defer countAllocs(b, count)()
			for range b.N {
				runAll(func() { ran.Add(1) })
			}
			if ran.Load() != count*int64(b.N) {
				b.Fatalf("%d tasks ran", ran.Load())
			}
			perItem(b, b.Elapsed(), count, "ns/op")
		})
	}
	for _, c := range []struct {
		name    string
		workers int
	}{{"pawl", workers}, {"pawl-default", 0}} {
		run(c.name, func(run func()) {
			e := check.Must(executor.New(executor.Config{Workers: c.workers}))
			task := func(context.Context) error { run(); return nil }
			for range count {
				check.Must(e.Submit(task))
			}
			check.Must(0, e.Shutdown(context.Background()))
		})
	}
	run("channel", func(task func()) {
		tasks := make(chan func(), 4096)
		var wg sync.WaitGroup
		for range workers {
			wg.Go(func() {
				for task := range tasks {
					task()
				}
			})
		}
		for range count {
			tasks <- task
		}
		close(tasks)
		wg.Wait()
	})
	run("pond", func(task func()) {
		pool := pond.NewPool(workers)
		for range count {
			check.Must(0, pool.Go(task))
		}
		pool.StopAndWait()
	})
	// ants has no queue: with two workers its submitter would block on nearly every task.
	run("ants", func(task func()) {
		pool := check.Must(ants.NewPool(4096))
		defer pool.Release()
		each(count, task, func(task func()) { check.Must(0, pool.Submit(task)) })
	})
	run("go", func(task func()) { each(count, task, func(task func()) { go task() }) })
}

// each starts a task count times, and waits for all.
func each(count int, task func(), start func(func())) {
	var wg sync.WaitGroup
	wg.Add(count)
	counted := func() { task(); wg.Done() }
	for range count {
		start(counted)
	}
	wg.Wait()
}
