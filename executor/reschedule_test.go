package executor_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// steppingClock gives the rig a wall clock, and returns its offset.
func (r *rig) steppingClock() *atomic.Int64 {
	var offset atomic.Int64
	r.SetWallClock(func() time.Time { return time.Now().Add(time.Duration(offset.Load())) })
	return &offset
}

// slots returns a task that records the time that each run stands for as its name.
func (r *rig) slots(takes time.Duration) executor.Task {
	return func(ctx context.Context) error {
		return r.task(executor.ScheduledTime(ctx).Sub(r.start).String(), takes)(ctx)
	}
}

func TestSettingTheScheduleAgainNeitherRepeatsNorLosesARun(t *testing.T) {
	each := utc("* * * * * *")
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		offset, h := r.steppingClock(), check.Must(r.On(each, r.slots(0)))
		r.sleep(990 * ms)
		var calls atomic.Int32
		check.Is(t, h.SetSchedule(scheduleFunc(func(after time.Time) time.Time {
			if calls.Add(1) == 1 {
				time.Sleep(20 * ms) // The first run comes meanwhile.
			}
			return each.Next(after)
		})), nil)
		check.Must(r.Submit(r.task("busy", 1490*ms)))
		r.sleep(1200 * ms)
		check.Is(t, h.SetSchedule(each), nil) // The second waits for the worker.
		r.sleep(890 * ms)
		offset.Store(int64(-time.Second))
		check.Is(t, h.SetSchedule(each), nil) // The third lies ahead again.
		r.sleep(2 * time.Second)
		r.wantStarts("1s@1000 busy@1010 2s@2500 3s@3000 4s@5000")
	})
}

func TestChangeDuringARunMeetsOnOverrun(t *testing.T) {
	setPeriod := func(h executor.Handle) error { return h.SetPeriod(10 * time.Second) }
	for _, c := range []struct {
		overrun executor.Overrun
		change  func(executor.Handle) error
		want    string
	}{
		{executor.Skip, setPeriod, "a@10000 a@41000"},
		{executor.Delay, setPeriod, "a@10000 a@45000"},
		{executor.CatchUp, setPeriod, "a@10000 a@35000"},
		{executor.Skip, func(h executor.Handle) error { return h.SetSchedule(utc("*/10 * * * * *")) }, "a@10000 a@40000"},
	} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			h := check.Must(r.Every(10*time.Second, r.task("a", 25*time.Second), executor.OnOverrun(c.overrun)))
			r.sleep(11 * time.Second)
			check.Is(t, c.change(h), nil)
			r.sleep(40 * time.Second)
			r.wantStarts(c.want)
		})
	}
}

func TestChangeKeepsTheRunsThatCatchUpHasMissed(t *testing.T) {
	each, catchUp := utc("*/10 * * * * *"), executor.OnOverrun(executor.CatchUp)
	starts := map[string]func(*rig, executor.Task) (executor.Handle, error){
		"On": func(r *rig, task executor.Task) (executor.Handle, error) { return r.On(each, task, catchUp) },
		"Every": func(r *rig, task executor.Task) (executor.Handle, error) {
			return r.Every(10*time.Second, task, catchUp)
		},
	}
	changes := map[string]func(executor.Handle) error{
		"SetSchedule": func(h executor.Handle) error { return h.SetSchedule(each) },
		"SetPeriod":   func(h executor.Handle) error { return h.SetPeriod(7 * time.Second) },
	}
	for start, begin := range starts {
		for name, change := range changes {
			for _, isRunning := range []bool{true, false} {
				bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
					free := r.start.Add(35 * time.Second)
					if !isRunning {
						check.Must(r.Submit(r.task("busy", time.Until(free))))
					}
					var ends, slots []time.Duration
					h := check.Must(begin(r, func(ctx context.Context) error {
						time.Sleep(time.Until(free))
						ends, slots = append(ends, time.Since(r.start)/time.Second), append(slots, executor.ScheduledTime(ctx).Sub(r.start)/time.Second)
						return nil
					}))
					r.sleep(33 * time.Second)
					check.Is(t, errors.Join(change(h), change(h)), nil)
					r.sleep(10 * time.Second)
					what := fmt.Sprint(name, " on ", start, " that is running: ", isRunning)
					check.Same(t, "ends after "+what, ends, 35, 35, 35, 40)
					if start == "On" && len(slots) > 2 {
						check.Same(t, "times after "+what, slots[:3], 10, 20, 30)
					}
				})
			}
		}
	}
}

func TestRunNowLeavesTheOtherRunsAlone(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		h := check.Must(r.Every(time.Minute, nothing, executor.OnOverrun(executor.Delay), executor.InitialDelay(time.Hour)))
		h.RunNow()
		r.sleep(time.Second)
		check.Equal(t, "the first regular run", h.NextRun().Sub(r.start), time.Hour)
	})
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		offset := r.steppingClock()
		offset.Store(int64(720 * time.Hour))
		h := check.Must(r.On(utc("@hourly"), r.task("a", 5*time.Second)))
		h.RunNow()
		r.sleep(time.Second)
		offset.Store(0)
		r.sleep(time.Minute)
		check.Equal(t, "the next run after a correction", h.NextRun().Sub(r.start), time.Hour)
	})
}

func TestRunNowFollowsTheLastRunOfASchedule(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		h := check.Must(r.On(scheduleFunc(func(after time.Time) (only time.Time) {
			if after.Equal(r.start) {
				only = r.start.Add(time.Second)
			}
			return only
		}), r.slots(10*ms)))
		r.sleep(1005 * ms)
		check.Equal(t, "RunNow", h.RunNow(), true)
		check.Is(t, h.Wait(t.Context()), nil)
		r.wantStarts("1s@1000 1.01s@1010")
	})
}
