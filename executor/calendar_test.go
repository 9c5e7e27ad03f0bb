package executor_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cron"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

type scheduleFunc func(time.Time) time.Time

func (f scheduleFunc) Next(after time.Time) time.Time { return f(after) }

func utc(spec string) cron.Schedule { return check.Must(cron.Parse(spec, time.UTC)) }

func TestDailyTaskKeepsItsHourWhenTheClocksChange(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		berlin := check.Must(time.LoadLocation("Europe/Berlin"))
		time.Sleep(time.Until(time.Date(2000, time.March, 25, 0, 0, 0, 0, berlin)))
		var runs []string
		h := check.Must(r.On(check.Must(cron.Parse("30 2 * * *", berlin)), func(ctx context.Context) error {
			check.Equal(t, "it is on time", executor.ScheduledTime(ctx).Equal(time.Now()), true)
			runs = append(runs, time.Now().In(berlin).Format("2 15:04"))
			return errBoom
		}))
		r.sleep(72 * time.Hour)
		check.Same(t, "runs", runs, "25 02:30", "26 03:00", "27 02:30")
		check.Equal(t, "next", h.NextRun().Format("2 15:04"), "28 02:30")
	})
}

func TestScheduledRunsNeverOverlap(t *testing.T) {
	for overrun, want := range map[executor.Overrun]string{executor.Skip: "a@1000 a@4000 a@5000", executor.CatchUp: "a@1000 a@3500 a@3500 a@4000 a@5000"} {
		bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
			takes := 2500 * ms
			check.Must(r.On(utc("* * * * * *"), func(ctx context.Context) error {
				defer func() { takes = 0 }()
				return r.task("a", takes)(ctx)
			}, executor.OnOverrun(overrun)))
			r.sleep(5 * time.Second)
			r.wantStarts(want)
		})
	}
}

func TestScheduleFollowsAStepOfTheWallClock(t *testing.T) {
	// The clock steps at 01:30. Each run is shown as the time that it stands for, and that of its start.
	for step, want := range map[time.Duration]string{
		20 * time.Minute:  "01:00@01:00 02:00@02:00 03:00@03:00",
		5 * time.Hour:     "01:00@01:00 02:00@06:30 07:00@07:00 08:00@08:00",
		-20 * time.Minute: "01:00@01:00 02:00@02:00 03:00@03:00",
		-1 * time.Hour:    "01:00@01:00 02:00@02:00",
		-12 * time.Hour:   "01:00@01:00 14:00@14:00 15:00@15:00",
	} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			var offset atomic.Int64
			wall := func() time.Time { return time.Now().UTC().Add(time.Duration(offset.Load())) }
			r.SetWallClock(wall)
			var runs []string
			check.Must(r.On(utc("@hourly"), func(ctx context.Context) error {
				scheduled := executor.ScheduledTime(ctx)
				check.Equal(t, "it is not early", wall().Before(scheduled), false)
				runs = append(runs, scheduled.Format("15:04@")+wall().Format("15:04"))
				return nil
			}))
			r.sleep(90 * time.Minute)
			offset.Store(int64(step))
			r.sleep(time.Hour + 49*time.Minute + 59*time.Second + 999*ms)
			r.sleep(ms)
			check.Equal(t, step.String(), strings.Join(runs, " "), want)
		})
	}
}

func TestRunIsNotEarlyAfterAStepThatNoCheckHasSeen(t *testing.T) {
	bubble(t, executor.Config{}, func(_ *testing.T, r *rig) {
		var offset atomic.Int64
		r.SetWallClock(func() time.Time { return time.Now().Add(time.Duration(offset.Load())) })
		check.Must(r.On(utc("* * * * * *"), r.task("a", 0)))
		offset.Store(int64(-5 * ms))
		r.sleep(2500 * ms)
		r.wantStarts("a@1005 a@2005")
	})
}

func TestScheduleThatEndsOrBreaks(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		once := func(then func(time.Time) time.Time) error {
			at := time.Now().Add(time.Second)
			return check.Must(r.On(scheduleFunc(func(after time.Time) time.Time {
				if after.Before(at) {
					return at
				}
				return then(after)
			}), r.task("a", 0))).Wait(t.Context())
		}
		check.Is(t, once(func(time.Time) time.Time { return time.Time{} }), nil)
		check.Is(t, once(func(after time.Time) time.Time { return after }), pawl.ErrInvalid, "later")
		check.Is(t, once(func(time.Time) time.Time { panic(errBoom) }), errBoom)
		r.wantStarts("a@1000 a@2000 a@3000")
		check.Is(t, check.Error(r.On(nil, nothing)), pawl.ErrInvalid, "nil")
		check.Is(t, check.Error(r.On(cron.Schedule{}, nothing)), pawl.ErrInvalid, "never")
		check.Is(t, check.Error(r.On(utc("@daily"), nothing, executor.OnOverrun(executor.Delay))), pawl.ErrInvalid, "Delay")
		check.Is(t, check.Error(r.On(utc("@daily"), nothing, thrice)), pawl.ErrInvalid, "Retry")
	})
}

func TestPeriodicTaskTellsRunsNowAndChanges(t *testing.T) {
	for _, onCalendar := range []bool{false, true} {
		bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
			h := check.Must(r.Every(time.Second, r.task("a", 100*ms)))
			if onCalendar {
				check.Is(t, h.SetSchedule(utc("* * * * * *")), nil)
			}
			at := func(now, next time.Duration) {
				t.Helper()
				r.sleep(now*ms - r.elapsed())
				check.Equal(t, "the next run", h.NextRun().Sub(r.start), next*ms)
			}
			at(300, 1000)
			h.RunNow()
			at(350, 1000)
			at(1050, 2000)
			check.Same(t, "RunNow", []bool{h.RunNow(), h.RunNow()}, true, true)
			at(1250, 2000)
			check.Is(t, h.SetPeriod(2*time.Second), nil)
			at(3300, 5250)
			check.Is(t, h.SetSchedule(utc("*/4 * * * * *")), nil)
			at(3300, 4000)
			check.Is(t, h.SetPeriod(0), pawl.ErrInvalid, "period")
			at(8500, 12000)
			h.Cancel()
			r.wantStarts("a@300 a@1000 a@1100 a@3250 a@4000 a@8000")
			for _, other := range []executor.Handle{h, {}, check.Must(r.After(ms, nothing))} {
				check.Same(t, "no next run", []bool{other.NextRun().IsZero(), other.RunNow()}, true, false)
				check.Is(t, other.SetPeriod(ms), pawl.ErrInvalid, "Handle")
			}
		})
	}
}
