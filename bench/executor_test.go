//go:build unix

package bench

import (
	"context"
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/go-co-op/gocron/v2"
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

// queueWork is tasks for a gate that never refuses them, and the same limits for a peer. keys is nil for a gate without keys.
type queueWork struct {
	gate    pawl.Gate
	keys    []string
	limiter func(key string) *rate.Limiter
	task    executor.Task
}

func (w *queueWork) key(i int) string {
	if w.keys == nil {
		return ""
	}
	return w.keys[i%len(w.keys)]
}

func (w *queueWork) ours(b *testing.B, name string, workers int, c executor.QueueConfig) {
	c.Gate = w.gate
	impl(b, name, func(b *testing.B) {
		e := check.Must(executor.New(executor.Config{Workers: workers}))
		q := check.Must(e.NewQueue(c))
		b.ReportAllocs()
		for i := range b.N {
			switch {
			case w.keys == nil:
				check.Must(q.Submit(w.task))
			case c.Capacity > 0:
				check.Must(q.SubmitWait(context.Background(), w.task, executor.Key(w.key(i))))
			default:
				check.Must(q.Submit(w.task, executor.Key(w.key(i))))
			}
		}
		check.Must(0, e.Wait(b.Context()))
	})
}

// channels has workers that call x/time/rate's Wait. With a channel for each, chosen by the key's hash, a key's tasks keep their order.
func (w *queueWork) channels(b *testing.B, name string, workers int, ordered bool) {
	impl(b, name, func(b *testing.B) {
		type job struct {
			key string
			run executor.Task
		}
		channels, seed := make([]chan job, 1), maphash.MakeSeed()
		if ordered {
			channels = make([]chan job, workers)
		}
		for i := range channels {
			channels[i] = make(chan job, max(8192/workers, 64))
		}
		var wg sync.WaitGroup
		for i := range workers {
			wg.Go(func() {
				for job := range channels[i%len(channels)] {
					check.Must(0, w.limiter(job.key).Wait(context.Background()))
					check.Must(0, job.run(context.Background()))
				}
			})
		}
		for i := range b.N {
			key, jobs := w.key(i), channels[0]
			if ordered {
				jobs = channels[maphash.String(seed, key)%uint64(workers)]
			}
			jobs <- job{key, w.task}
		}
		for _, jobs := range channels {
			close(jobs)
		}
		wg.Wait()
	})
}

// keyedWork has 7,000 keys. The peer's map is filled beforehand, and needs no lock.
func keyedWork(task executor.Task) *queueWork {
	keys, peers := keysOf(address, 7000), map[string]*rate.Limiter{}
	for _, key := range keys {
		peers[key] = rate.NewLimiter(10, perKey)
	}
	return &queueWork{pawl.KeyedGate(check.Must(pawl.NewKeyed[string](keyPolicy))), keys, func(key string) *rate.Limiter { return peers[key] }, task}
}

// BenchmarkQueue and the next have a paced queue's whole path, without the waiting.
func BenchmarkQueue(b *testing.B) {
	peer := rate.NewLimiter(plenty, plenty)
	w := &queueWork{gate: newLimiter(open), limiter: func(string) *rate.Limiter { return peer }, task: nothing}
	w.ours(b, "pawl", 0, executor.QueueConfig{})
	w.ours(b, "pawl-2-workers", 2, executor.QueueConfig{})
	w.channels(b, "channel", 2, false)
}

func BenchmarkKeyedQueue(b *testing.B) {
	w := keyedWork(nothing)
	w.ours(b, "pawl", 0, executor.QueueConfig{})
	w.ours(b, "pawl-2-workers", 2, executor.QueueConfig{})
	w.ours(b, "pawl-bounded", 2, executor.QueueConfig{Capacity: 8192})
	w.ours(b, "pawl-per-key", 0, executor.QueueConfig{PerKey: 4})
	w.channels(b, "channel", 2, false)
	w.ours(b, "pawl-ordered", 0, executor.QueueConfig{Ordered: true})
	w.ours(b, "pawl-ordered-2-workers", 2, executor.QueueConfig{Ordered: true})
	w.channels(b, "channel-ordered", 2, true)
}

// BenchmarkComputingQueue has tasks that compute for 20 µs, on two workers.
func BenchmarkComputingQueue(b *testing.B) {
	w := keyedWork(func(context.Context) error {
		for start := time.Now(); ; {
			if time.Since(start) >= 20*time.Microsecond {
				return nil
			}
		}
	})
	w.ours(b, "pawl", 2, executor.QueueConfig{})
	w.channels(b, "channel", 2, false)
}

// BenchmarkBlockingQueue has ordered tasks that sleep for 10 ms, on 4,096 workers.
func BenchmarkBlockingQueue(b *testing.B) {
	w := keyedWork(func(context.Context) error { time.Sleep(10 * time.Millisecond); return nil })
	w.ours(b, "pawl", 0, executor.QueueConfig{Ordered: true})
	w.channels(b, "channel", 4096, true)
}

// BenchmarkScaleStream maps two million numbers on two workers, and reads the results in order. Both hold 16 items at most.
func BenchmarkScaleStream(b *testing.B) {
	const count, workers, held = 2 * million, 2, 16
	numbers := func(yield func(int) bool) {
		for i := 0; i < count && yield(i); {
			i++
		}
	}
	same := func(_ context.Context, n int) (int, error) { return n, nil }
	stream := func(name string, results iter.Seq2[int, error]) {
		impl(b, name, func(b *testing.B) {
			peak := watchMemory()
			for range b.N {
				next := 0
				for n, err := range results {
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
	stream("pawl", executor.MapStream(b.Context(), numbers, same, executor.StreamConfig[int]{Workers: workers}))
	stream("channel", func(yield func(int, error) bool) {
		type result struct {
			n   int
			err error
		}
		type job struct {
			n    int
			done chan result
		}
		jobs, inOrder := make(chan job, held), make(chan chan result, held)
		for range workers {
			go func() {
				for job := range jobs {
					n, err := same(b.Context(), job.n)
					job.done <- result{n, err}
				}
			}()
		}
		go func() {
			for n := range numbers {
				done := make(chan result, 1)
				inOrder <- done
				jobs <- job{n, done}
			}
			close(jobs)
			close(inOrder)
		}()
		for done := range inOrder {
			r := <-done
			yield(r.n, r.err)
		}
	})
}

// BenchmarkPeriodic100k has 100,000 tasks that each run once a second, for five seconds.
func BenchmarkPeriodic100k(b *testing.B) {
	const count, period, span = 100_000, time.Second, 5 * time.Second
	periodic := func(name string, start func(task func()) (stop func())) {
		impl(b, name, func(b *testing.B) {
			var runs atomic.Int64
			peak, cpu, counted := watchMemory(), time.Duration(0), int64(0)
			for range b.N {
				stop := start(func() { runs.Add(1) })
				before, runsBefore := cpuTime(), runs.Load()
				time.Sleep(span)
				cpu, counted = cpu+cpuTime()-before, counted+runs.Load()-runsBefore
				stop()
			}
			b.ReportMetric(float64(cpu)/float64(counted), "cpu-ns/task")
			b.ReportMetric(float64(counted)/float64(b.N)/span.Seconds(), "tasks/s")
			b.ReportMetric(float64(peak()), "peak-B")
			noTime(b)
		})
	}
	periodic("pawl", func(run func()) func() {
		e := check.Must(executor.New(executor.Config{}))
		for range count {
			check.Must(e.Every(period, func(context.Context) error { run(); return nil }))
		}
		return func() { check.Must(0, e.Shutdown(context.Background())) }
	})
	periodic("gocron", func(run func()) func() {
		s := check.Must(gocron.NewScheduler(gocron.WithStopTimeout(time.Minute)))
		for range count {
			check.Must(s.NewJob(gocron.DurationJob(period), gocron.NewTask(run)))
		}
		s.Start()
		return func() { check.Must(0, s.Shutdown()) }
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
