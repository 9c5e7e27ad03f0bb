//go:build unix

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/zeromicro/go-zero/core/collection"

	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/timerwheel"
)

const million = 1_000_000

func newScheduler() *timerwheel.Scheduler {
	return check.Must(timerwheel.NewScheduler(timerwheel.Config{}))
}

// distant returns a delay of one to two hours that differs from one i to the next.
func distant(i int) time.Duration {
	return time.Hour + time.Duration(uint64(i)*0x9E3779B97F4A7C15>>11)%time.Hour
}

func noop() {}

// arm times the arming of count timers, and weighs them. prepare returns the means to arm one and to be rid of all.
func arm(b *testing.B, name string, count int, prepare func() (one func(i int), release func())) {
	impl(b, name, func(b *testing.B) {
		var took time.Duration
		var bytes int64
		defer countAllocs(b, count)()
		for range b.N {
			one, release := prepare()
			before, start := check.Heap(), time.Now()
			for i := range count {
				one(i)
			}
			took += time.Since(start)
			bytes = max(bytes, check.Heap()-before)
			release()
		}
		perItem(b, took, count, "ns/op")
		b.ReportMetric(float64(bytes)/float64(count), "B/timer")
	})
}

func armAll(b *testing.B, count int) {
	arm(b, "pawl", count, func() (func(int), func()) {
		s := newScheduler()
		return func(i int) { check.Must(s.AfterFunc(distant(i), noop)) }, s.Close
	})
	arm(b, "runtime", count, func() (func(int), func()) {
		timers := make([]*time.Timer, count)
		return func(i int) { timers[i] = time.AfterFunc(distant(i), noop) }, func() {
			for _, timer := range timers {
				timer.Stop()
			}
			runtime.Gosched() // The scheduler purges stopped timers.
		}
	})
}

// newGoZero returns go-zero's wheel at pawl's resolution, with slots for a few seconds. It knows each timer by a key.
func newGoZero() (afterFunc func(time.Duration, func()), stop func()) {
	wheel, keys := check.Must(collection.NewTimingWheel(time.Millisecond, 4096, func(_, f any) { f.(func())() })), 0
	return func(d time.Duration, f func()) {
		keys++
		check.Must(0, wheel.SetTimer(keys, f, max(d, 1)))
	}, wheel.Stop
}

func BenchmarkArm1M(b *testing.B) {
	armAll(b, million)
	arm(b, "go-zero", million, func() (func(int), func()) {
		afterFunc, stop := newGoZero()
		return func(i int) { afterFunc(distant(i), noop) }, stop
	})
	arm(b, "pawl-executor", million, func() (func(int), func()) {
		e := check.Must(executor.New(executor.Config{OnError: func(*executor.TaskError) {}}))
		return func(i int) { check.Must(e.After(distant(i), nothing)) }, func() { check.Must(e.Stop(context.Background())) }
	})
}

func BenchmarkScaleTimers(b *testing.B) {
	for count := 1000; count <= 10*million; count *= 10 {
		b.Run(fmt.Sprint("timers=", count), func(b *testing.B) { armAll(b, count) })
	}
}

// BenchmarkLoneTimer waits for one timer at a time in an idle process.
func BenchmarkLoneTimer(b *testing.B) {
	eachTimer(b, func(b *testing.B, afterFunc func(time.Duration, func())) {
		const delay = 2 * time.Millisecond
		var lateness []time.Duration
		fired := make(chan time.Time, 1)
		for b.Loop() {
			time.Sleep(rand.N(time.Millisecond)) // Start anywhere within a tick.
			due := time.Now().Add(delay)
			afterFunc(delay, func() { fired <- time.Now() })
			lateness = append(lateness, (<-fired).Sub(due))
		}
		percentiles(b, lateness)
		noTime(b)
	})
}

func eachTimer(b *testing.B, run func(b *testing.B, afterFunc func(time.Duration, func()))) {
	s := newScheduler()
	defer s.Close()
	impl(b, "pawl", func(b *testing.B) { run(b, func(d time.Duration, f func()) { check.Must(s.AfterFunc(d, f)) }) })
	impl(b, "runtime", func(b *testing.B) { run(b, func(d time.Duration, f func()) { time.AfterFunc(d, f) }) })
}

// BenchmarkFire1M fires a million timers that are due at random over two seconds. The CPU time includes arming them.
func BenchmarkFire1M(b *testing.B) {
	fire := func(b *testing.B, afterFunc func(time.Duration, func())) (earliest time.Duration) {
		lateness, callbacks := make([]time.Duration, million), make([]func(), million)
		var wg sync.WaitGroup
		var cpu time.Duration
		var start time.Time
		due := func(i int) time.Duration { return 500*time.Millisecond + distant(i)%(2*time.Second) }
		for i := range callbacks {
			callbacks[i] = func() {
				lateness[i] = time.Since(start) - due(i)
				wg.Done()
			}
		}
		for range b.N {
			runtime.GC()
			wg.Add(million)
			start = time.Now()
			cpu -= cpuTime()
			for i, callback := range callbacks {
				afterFunc(due(i)-time.Since(start), callback)
			}
			wg.Wait()
			cpu += cpuTime()
		}
		percentiles(b, lateness)
		perItem(b, cpu, million, "cpu-ns/timer")
		noTime(b)
		return lateness[0]
	}
	eachTimer(b, func(b *testing.B, afterFunc func(time.Duration, func())) {
		if earliest := fire(b, afterFunc); earliest < 0 {
			b.Fatalf("a timer fired %v early", -earliest)
		}
	})
	impl(b, "go-zero", func(b *testing.B) { // It rounds deadlines down, so it may be early.
		afterFunc, stop := newGoZero()
		defer stop()
		fire(b, afterFunc)
	})
}

// BenchmarkScaleProbe chains timers of 1 ms while ten million that share one slot of the same wheel are spread over the level below.
func BenchmarkScaleProbe(b *testing.B) {
	impl(b, "pawl", func(b *testing.B) {
		// The slot spans 4,096 ticks from 12.288 s, and is spread from 8.192 s on.
		const span = 4096 * time.Millisecond
		var lateness []time.Duration
		for range b.N {
			s, start := check.Must(timerwheel.NewScheduler(timerwheel.Config{Shards: 1})), time.Now()
			for i := range 10 * million {
				check.Must(s.AfterFunc(3*span+distant(i)%span-time.Since(start), noop))
			}
			runtime.GC()
			time.Sleep(2*span - 5*time.Millisecond - time.Since(start))
			fired, before := make(chan time.Time, 1), cpuTime()
			for time.Since(start) < 2*span+100*time.Millisecond {
				due := time.Now().Add(time.Millisecond)
				check.Must(s.AfterFunc(time.Millisecond, func() { fired <- time.Now() }))
				lateness = append(lateness, (<-fired).Sub(due))
			}
			b.ReportMetric(float64(cpuTime()-before)/float64(105*time.Millisecond), "busy-cores")
			s.Close()
		}
		slices.Sort(lateness)
		b.ReportMetric(quantile(lateness, 0.99), "p99-late-ns")
		b.ReportMetric(quantile(lateness, 1), "worst-late-ns")
		noTime(b)
	})
}

// few measures an operation on one timer while others are pending.
func few(b *testing.B, ours func(*testing.B, *timerwheel.Scheduler), theirs func(*testing.B)) {
	for _, pending := range []int{1, 1000} {
		b.Run(fmt.Sprint("pending=", pending), func(b *testing.B) {
			impl(b, "pawl", func(b *testing.B) {
				s := newScheduler()
				defer s.Close()
				for i := range pending - 1 {
					check.Must(s.AfterFunc(distant(i), noop))
				}
				b.ReportAllocs()
				ours(b, s)
			})
			impl(b, "runtime", func(b *testing.B) {
				for i := range pending - 1 {
					defer time.AfterFunc(distant(i), noop).Stop()
				}
				b.ReportAllocs()
				theirs(b)
			})
		})
	}
}

func BenchmarkArmAndStop(b *testing.B) {
	few(b, func(b *testing.B, s *timerwheel.Scheduler) {
		for b.Loop() {
			check.Must(s.AfterFunc(time.Second, noop)).Stop()
		}
	}, func(b *testing.B) {
		for b.Loop() {
			time.AfterFunc(time.Second, noop).Stop()
		}
	})
}

func BenchmarkReschedule(b *testing.B) {
	few(b, func(b *testing.B, s *timerwheel.Scheduler) {
		timer := check.Must(s.AfterFunc(time.Second, noop))
		for b.Loop() {
			timer.Reschedule(time.Second)
		}
	}, func(b *testing.B) {
		timer := time.AfterFunc(time.Second, noop)
		defer timer.Stop()
		for b.Loop() {
			timer.Reset(time.Second)
		}
	})
}

// BenchmarkPushBack gives each of many timers in turn a later time, as idle timeouts do at each packet.
func BenchmarkPushBack(b *testing.B) {
	for _, count := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint("timers=", count), func(b *testing.B) {
			const stride = 7919 // Packets do not come in the order in which the timers were made.
			impl(b, "pawl", func(b *testing.B) {
				s := newScheduler()
				defer s.Close()
				timers := keysOf(func(int) timerwheel.Timer { return check.Must(s.AfterFunc(time.Minute, noop)) }, count)
				for i := 0; b.Loop(); i = (i + stride) % count {
					timers[i].Reschedule(time.Minute)
				}
			})
			impl(b, "runtime", func(b *testing.B) {
				timers := keysOf(func(int) *time.Timer { return time.AfterFunc(time.Minute, noop) }, count)
				for i := 0; b.Loop(); i = (i + stride) % count {
					timers[i].Reset(time.Minute)
				}
				for _, timer := range timers {
					timer.Stop()
				}
			})
		})
	}
}
