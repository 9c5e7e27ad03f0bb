package timerwheel_test

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/timerwheel"
)

const ms = time.Millisecond

// bubble runs a test with a scheduler and the time since it was made.
func bubble(t *testing.T, c timerwheel.Config, test func(t *testing.T, s *timerwheel.Scheduler, elapsed func() time.Duration)) {
	synctest.Test(t, func(t *testing.T) {
		s, start := check.Must(timerwheel.NewScheduler(c)), time.Now()
		defer s.Close()
		test(t, s, func() time.Duration { return time.Since(start) })
	})
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLevelBoundaries(t *testing.T) {
	for _, tick := range []time.Duration{ms, 50 * time.Microsecond} {
		for _, offset := range []time.Duration{0, tick / 3, 63 * tick, 4097 * tick} {
			bubble(t, timerwheel.Config{Tick: tick}, func(t *testing.T, s *timerwheel.Scheduler, elapsed func() time.Duration) {
				time.Sleep(offset)
				var runs, armed atomic.Int64
				for shift := range 38 {
					for _, d := range []time.Duration{tick<<shift - tick, tick << shift, tick<<shift + 1, tick<<shift + tick} {
						armed.Add(1)
						check.Must(s.AfterFunc(d, func() {
							runs.Add(1)
							if late := elapsed() - offset - d; late < 0 || late >= tick {
								t.Errorf("a timer of %v was late by %v", d, late)
							}
						}))
					}
				}
				sleep(tick << 38)
				check.Equal(t, "runs", runs.Load(), armed.Load())
			})
		}
	}
}

func TestExtremeDelays(t *testing.T) {
	bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, _ func() time.Duration) {
		var runs atomic.Int64
		time.Sleep(time.Hour)
		never := check.Must(s.AfterFunc(math.MaxInt64, func() { t.Error("the longest delay ran") }))
		check.Must(s.AfterFunc(-46*ms, func() { runs.Add(1) }))
		check.Must(s.AfterFunc(math.MinInt64, func() { runs.Add(1) }))
		sleep(0)
		check.Equal(t, "past deadlines run", runs.Load(), 2)
		sleep(200 * 365 * 24 * time.Hour)
		check.Equal(t, "Stop", never.Stop(), true)
	})
}

func TestChainsKeepTheirPace(t *testing.T) {
	for period, watch := range map[time.Duration]time.Duration{10 * time.Second: 123 * time.Second, ms: 10 * time.Second} {
		bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, _ func() time.Duration) {
			check.Must(s.AfterFunc(10*time.Second, func() {}))
			var runs atomic.Int64
			var again func()
			again = func() {
				runs.Add(1)
				check.Must(s.AfterFunc(period, again))
			}
			check.Must(s.AfterFunc(period, again))
			sleep(watch)
			check.Equal(t, "runs", runs.Load(), int64(watch/period))
		})
	}
}

func TestArmAndStopAgainstCascades(t *testing.T) {
	bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, elapsed func() time.Duration) {
		goroutines, each := 8, check.Size(100_000)
		var runs atomic.Int64
		var wg sync.WaitGroup
		for range goroutines {
			wg.Go(func() {
				var doomed []timerwheel.Timer
				for i := range each {
					d := time.Duration(4000+i%200) * ms
					due := elapsed() + d
					check.Must(s.AfterFunc(d, func() {
						runs.Add(1)
						if elapsed() != due {
							t.Errorf("due at %v, ran at %v", due, elapsed())
						}
					}))
					if i%8 == 0 {
						doomed = append(doomed, check.Must(s.AfterFunc(d, func() { t.Error("a stopped timer ran") })))
					}
					if i%(each/100) == 0 {
						time.Sleep(64 * ms) // Wakes with the cascades.
					}
					if len(doomed) > check.Size(7000) {
						check.Equal(t, "Stop", doomed[0].Stop(), true)
						doomed = doomed[1:]
					}
				}
				for _, timer := range doomed {
					check.Equal(t, "Stop", timer.Stop(), true)
				}
			})
		}
		wg.Wait()
		sleep(time.Minute)
		check.Equal(t, "runs", runs.Load(), int64(goroutines*each))
		check.Equal(t, "Len", s.Len(), 0)
	})
}

func TestStopRacesExpiry(t *testing.T) {
	bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, _ func() time.Duration) {
		outcomes := make([]atomic.Int32, 100_000)
		for batch := range slices.Chunk(outcomes, 100) {
			timers := make([]timerwheel.Timer, len(batch))
			for i := range batch {
				timers[i] = check.Must(s.AfterFunc(ms, func() { batch[i].Add(1) }))
			}
			time.Sleep(ms)
			for i, timer := range slices.Backward(timers) {
				if timer.Stop() {
					batch[i].Add(1)
				}
			}
		}
		sleep(ms)
		for i := range outcomes {
			check.Equal(t, "stops and runs of one timer", outcomes[i].Load(), 1)
		}
	})
}

func TestNoLagAfterAStall(t *testing.T) {
	bubble(t, timerwheel.Config{Shards: 1}, func(t *testing.T, s *timerwheel.Scheduler, elapsed func() time.Duration) {
		ran := make(chan time.Duration, 2)
		check.Must(s.AfterFunc(500*ms, func() { time.Sleep(2 * time.Second) }))
		check.Must(s.AfterFunc(time.Second, func() { ran <- elapsed() }))
		check.Must(s.AfterFunc(5*time.Second, func() { ran <- elapsed() }))
		check.Same(t, "runs", []time.Duration{<-ran, <-ran}, 2500*ms, 5*time.Second)
	})
}

func TestRescheduleAndStaleHandles(t *testing.T) {
	bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, elapsed func() time.Duration) {
		ran := make(chan time.Duration, 2)
		old := check.Must(s.AfterFunc(time.Hour, func() { ran <- elapsed() }))
		check.Equal(t, "sooner", old.Reschedule(50*ms), true)
		time.Sleep(49 * ms)
		check.Equal(t, "later", old.Reschedule(time.Second), true)
		check.Equal(t, "ran at", <-ran, 1049*ms)

		check.Must(s.AfterFunc(ms, func() { ran <- elapsed() })) // It reuses the node.
		var zero timerwheel.Timer
		check.Equal(t, "stale or zero", old.Stop() || old.Reschedule(time.Hour) || zero.Stop() || zero.Reschedule(0), false)
		check.Equal(t, "the node's new timer ran at", <-ran, 1050*ms)
	})
}

func TestLenWhileACallbackRuns(t *testing.T) {
	bubble(t, timerwheel.Config{Shards: 1}, func(t *testing.T, s *timerwheel.Scheduler, _ func() time.Duration) {
		timers := make([]timerwheel.Timer, 11)
		for i := range timers {
			timers[i] = check.Must(s.AfterFunc(ms, func() { time.Sleep(time.Second) }))
		}
		sleep(ms)
		check.Equal(t, "stopped", len(slices.DeleteFunc(timers, timerwheel.Timer.Stop)), 1)
		check.Equal(t, "Len", s.Len(), 0)
	})
}

func TestCloseWaitsAndDiscards(t *testing.T) {
	bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, elapsed func() time.Duration) {
		check.Must(s.AfterFunc(0, func() {
			time.Sleep(time.Second)
			check.Is(t, check.Error(s.AfterFunc(0, func() {})), timerwheel.ErrClosed)
		}))
		pending := check.Must(s.AfterFunc(500*ms, func() { t.Error("ran after Close") }))
		sleep(0)
		s.Close()
		check.Equal(t, "Close returned at", elapsed(), time.Second)
		check.Equal(t, "stale", pending.Stop() || pending.Reschedule(0) || s.Len() > 0, false)
	})
}

func TestGoexitCostsNoTimer(t *testing.T) {
	bubble(t, timerwheel.Config{}, func(t *testing.T, s *timerwheel.Scheduler, _ func() time.Duration) {
		for range 3 {
			check.Must(s.AfterFunc(ms, runtime.Goexit))
		}
		sleep(ms)
		check.Equal(t, "Len", s.Len(), 0)
	})
}

func TestBadInputIsRefused(t *testing.T) {
	for word, c := range map[string]timerwheel.Config{"Tick": {Tick: -1}, "MaxPending": {MaxPending: -1}, "shards": {Shards: -1}} {
		check.Mentions(t, check.Error(timerwheel.NewScheduler(c)), word)
	}
	bubble(t, timerwheel.Config{MaxPending: 10, Shards: 4}, func(t *testing.T, s *timerwheel.Scheduler, _ func() time.Duration) {
		check.Mentions(t, check.Error(s.AfterFunc(0, nil)), "nil")
		for range 10 {
			check.Must(s.AfterFunc(ms, func() {}))
		}
		check.Is(t, check.Error(s.AfterFunc(ms, func() {})), timerwheel.ErrFull)
	})
}

func TestMemoryIsSmallAndComesBack(t *testing.T) {
	check.NeedsFullSize(t)
	const count = 500_000
	s := check.Must(timerwheel.NewScheduler(timerwheel.Config{}))
	defer s.Close()
	timers := make([]timerwheel.Timer, count)
	before := check.Heap()
	for i := range timers {
		timers[i] = check.Must(s.AfterFunc(time.Hour+time.Duration(i)*ms, func() {}))
	}
	check.Equal(t, "at most 33 bytes each", check.Heap()-before <= 33*count, true)
	for _, timer := range timers[1:] {
		timer.Stop()
	}
	check.Equal(t, "under 1% left", check.Heap()-before <= 33*count/100, true)
	check.Equal(t, "allocations", testing.AllocsPerRun(1000, func() { check.Must(s.AfterFunc(time.Hour, func() {})).Stop() }), 0)

	captured := new([64]byte)
	reference := weak.Make(captured)
	timer := check.Must(s.AfterFunc(time.Hour, func() { captured[0]++ }))
	timer.Stop()
	runtime.GC()
	check.Equal(t, "a stopped timer's closure", reference.Value(), nil)
	runtime.KeepAlive(timer)
	runtime.KeepAlive(timers)
}

func TestTimerThatIsPushedBackFiresOnceAtItsLastDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := check.Must(timerwheel.NewScheduler(timerwheel.Config{Shards: 1}))
		defer s.Close()
		start, fired := time.Now(), make(chan time.Duration, 2)
		note := func() { fired <- time.Since(start) }
		timer := check.Must(s.AfterFunc(time.Second, note))
		for _, d := range []time.Duration{time.Second, time.Hour, 1000 * time.Hour, 2 * time.Second, 3 * time.Second} {
			time.Sleep(900 * time.Millisecond)
			check.Equal(t, "pending", timer.Reschedule(d), true)
		}
		check.Equal(t, "fired at", <-fired, 7500*time.Millisecond)
		check.Must(s.AfterFunc(time.Second, note)) // It has the same node.
		check.Equal(t, "a stale one", timer.Reschedule(time.Minute), false)
		check.Equal(t, "its successor fired at", <-fired, 8500*time.Millisecond)
	})
}

func TestCallbackCanCloseItsScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, closed := check.Must(timerwheel.NewScheduler(timerwheel.Config{})), make(chan bool)
		later := check.Must(s.AfterFunc(time.Hour, func() {}))
		check.Must(s.AfterFunc(time.Second, func() {
			s.Close()
			closed <- later.Reschedule(2 * time.Hour)
		}))
		check.Equal(t, "a timer is left", <-closed, false)
		s.Close()
	})
}
