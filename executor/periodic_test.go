package executor_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestOverrunPolicies(t *testing.T) {
	for policy, want := range map[executor.Overrun]struct {
		starts   string
		overruns int64
	}{
		executor.Skip:    {"@100 @500 @600 @700", 3},
		executor.CatchUp: {"@100 @420 @430 @440 @500 @600 @700", 3},
		executor.Delay:   {"@100 @520 @630", 1},
	} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			takes := 320 * ms
			check.Must(r.Every(100*ms, func(ctx context.Context) error {
				defer func() { takes = 10 * ms }()
				return r.task("", takes)(ctx)
			}, executor.OnOverrun(policy)))
			r.sleep(720 * ms)
			r.wantStarts(want.starts)
			check.Equal(t, "overruns", r.Stats().Overruns, want.overruns)
		})
	}
}

func TestOverrunDoesNotEndTheSeries(t *testing.T) {
	bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
		check.Must(r.Every(100*ms, r.task("", 250*ms)))
		r.sleep(3 * time.Second)
		r.wantStarts("@100 @400 @700 @1000 @1300 @1600 @1900 @2200 @2500 @2800")
	})
}

func TestAfterAStall(t *testing.T) {
	for policy, want := range map[executor.Overrun]int{executor.Skip: 1, executor.CatchUp: 720} {
		bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
			check.Must(r.Every(5*time.Second, r.task("", 0), executor.OnOverrun(policy)))
			check.Must(r.Submit(func(context.Context) error { time.Sleep(time.Hour); return nil }))
			r.sleep(time.Hour + time.Second)
			check.Equal(t, "runs", len(r.starts), want)
		})
	}
}

func TestPeriodBetweenTicksDoesNotDrift(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		check.Must(r.Every(2500*time.Microsecond, r.task("", 0)))
		r.sleep(10 * time.Second)
		check.Equal(t, "runs", len(r.starts), 4000)
	})
}

func TestPanicDoesNotEndTheSeries(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		runs := 0
		check.Must(r.Every(time.Second, func(context.Context) error {
			runs++
			if runs == 3 {
				panic(errBoom)
			}
			return nil
		}))
		r.sleep(10 * time.Second)
		check.Same(t, "runs and reports", []int{runs, len(r.reports)}, 10, 1)
	})
}

func TestCancelDuringARunEndsTheSeries(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		h := check.Must(r.Every(time.Second, r.task("", 500*ms), executor.InitialDelay(20*ms)))
		r.sleep(1100 * ms)
		check.Same(t, "two cancels", []bool{h.Cancel(), h.Cancel()}, true, false)
		check.Is(t, h.Wait(t.Context()), executor.ErrCancelled)
		r.sleep(time.Minute)
		r.wantStarts("@20 @1020")
	})
}

func TestRandomStartSpreadsEvenly(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var tenths [10]atomic.Int64
		for range 10_000 {
			check.Must(r.Every(10*time.Second, func(context.Context) error {
				tenths[r.elapsed()/time.Second%10].Add(1)
				return nil
			}, executor.RandomStart()))
		}
		r.sleep(10 * time.Second)
		for i := range tenths {
			if count := tenths[i].Load(); count < 780 || count > 1220 { // Seven standard deviations.
				t.Errorf("second %d has %d starts", i, count)
			}
		}
	})
}

func TestJitterStaysWithinItsSpread(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		var last time.Duration
		var gaps []time.Duration
		check.Must(r.Every(time.Second, func(context.Context) error {
			gaps, last = append(gaps, r.elapsed()-last), r.elapsed()
			return nil
		}, executor.Jitter(200*ms)))
		r.sleep(time.Hour)
		if least, most := slices.Min(gaps), slices.Max(gaps); least < 799*ms || least > 820*ms || most < 1180*ms || most > 1201*ms {
			t.Errorf("gaps are from %v to %v", least, most)
		}
	})
}
