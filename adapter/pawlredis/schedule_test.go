//go:build unix

package pawlredis

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// timetable is a schedule of the given times.
type timetable []time.Time

func (times timetable) Next(after time.Time) time.Time {
	for _, at := range times {
		if at.After(after) {
			return at
		}
	}
	return time.Time{}
}

// This is the manual's recipe. Some nodes are late.
func TestEachTimeOfAScheduleRunsOnceAcrossAFleet(t *testing.T) {
	t.Parallel()
	client, start := redistest.Start(t).Admin, time.Now().Add(2*time.Second)
	times := timetable{start, start.Add(20 * ms), start.Add(40 * ms), start.Add(60 * ms)}
	var mu sync.Mutex
	runs, asked := map[string]int{}, 0
	var nodes []executor.Handle
	for node := range 3 {
		slots := open(t, client, "report", pawl.GCRA(pawl.Every(24*time.Hour), 1))
		nodes = append(nodes, check.Must(check.Must(executor.New(executor.Config{})).On(times, func(ctx context.Context) error {
			time.Sleep(time.Duration(node) * 30 * ms)
			key := executor.ScheduledTime(ctx).UTC().Format(time.RFC3339Nano)
			allowed := take(slots, key, 1).Allowed
			mu.Lock()
			defer mu.Unlock()
			asked++
			if allowed {
				runs[key]++
			}
			return nil
		}, executor.OnOverrun(executor.CatchUp))))
	}
	for _, node := range nodes {
		check.Is(t, node.Wait(ctx), nil)
	}
	check.Same(t, "questions and times that ran", []int{asked, len(runs)}, 12, 4)
	for at, count := range runs {
		check.Equal(t, "runs of "+at, count, 1)
	}
}
