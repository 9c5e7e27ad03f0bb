//go:build unix

package pawlriver_test

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/adapter/pawlriver"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/fleet"
	"github.com/pawl/pawl/internal/testkit/program"
	"github.com/pawl/pawl/jobs"
)

type named struct{ Name string }

func (named) Kind() string { return "named" }

func connect(url string) *riverpgxv5.Driver {
	return riverpgxv5.New(check.Must(pgxpool.New(context.Background(), url)))
}

var engine = fleet.Engine{
	Start: func(t *testing.T) (string, func([]string)) {
		url := startPostgres(t)
		driver := connect(url)
		check.Must(check.Must(rivermigrate.New(driver, nil)).Migrate(t.Context(), rivermigrate.DirectionUp, nil))
		client := check.Must(river.NewClient(driver, &river.Config{}))
		return url, func(jobs []string) {
			all := make([]river.InsertManyParams, len(jobs))
			for i, job := range jobs {
				all[i].Args = named{job}
			}
			check.Must(client.InsertMany(t.Context(), all))
		}
	},
	NewGate: func(address string, p pawl.Policy) pawl.Gate {
		return check.Must(pawlredis.New(redis.NewClient(&redis.Options{Addr: address}), "jobs", p))
	},
	StartWorkers: func(url string, checks func(string) []pawl.Check, run, fail func(string)) {
		workers := river.NewWorkers()
		river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[named]) error {
			if job.Attempt > 1 || len(job.Errors) > 0 {
				fail(job.Args.Name)
			}
			run(job.Args.Name)
			return nil
		}))
		config := check.Must(pawlriver.Paced(&river.Config{
			Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: fleet.Workers}},
			JobTimeout: 20 * time.Second, RescueStuckJobsAfter: 30 * time.Second,
		}, func(_ context.Context, job *rivertype.JobRow) ([]pawl.Check, error) {
			var args named
			err := json.Unmarshal(job.EncodedArgs, &args)
			return checks(args.Name), err
		}))
		check.Must(0, check.Must(river.NewClient(connect(url), config)).Start(context.Background()))
	},
}

func TestMain(m *testing.M)    { engine.Main(m) }
func TestBacklog(t *testing.T) { engine.TestBacklog(t) }
func TestOutage(t *testing.T)  { engine.TestOutage(t) }
func TestKill(t *testing.T)    { engine.TestKill(t) }

func TestRiverTakesEveryPacedConfig(t *testing.T) {
	none := func(context.Context, *rivertype.JobRow) ([]pawl.Check, error) { return nil, nil }
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[named]) error { return nil }))
	for _, c := range []struct{ cooldown, poll, queueCooldown time.Duration }{{}, {cooldown: time.Second}, {poll: 5 * time.Millisecond}, {queueCooldown: time.Second / 2}} {
		own := &river.Config{
			Workers: workers, FetchCooldown: c.cooldown, FetchPollInterval: c.poll,
			Queues: map[string]river.QueueConfig{"a": {MaxWorkers: 1, FetchCooldown: c.queueCooldown}},
		}
		check.Is(t, check.Error(river.NewClient(connect("postgres://127.0.0.1:1/unused"), check.Must(pawlriver.Paced(own, none)))), nil)
		check.Equal(t, "the caller's own middleware", len(own.Middleware), 0)
	}
	check.Is(t, check.Error(pawlriver.Paced(&river.Config{}, none)), pawl.ErrInvalid, "Queues")
	check.Is(t, check.Error(pawlriver.Paced(&river.Config{Queues: map[string]river.QueueConfig{"a": {}}}, none)), pawl.ErrInvalid, `queue "a"`)
}

func TestExampleRuns(t *testing.T) {
	t.Parallel()
	program.Run(t, "examples/tenants", []string{"-postgres", startPostgres(t)}, "", `(?s)small is done.*large is done`)
}

func TestConfigMayHaveTheOlderMiddlewareFields(t *testing.T) {
	none := func(context.Context, *rivertype.JobRow) ([]pawl.Check, error) { return nil, nil }
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[named]) error { return nil }))
	for _, own := range []*river.Config{
		{WorkerMiddleware: []rivertype.WorkerMiddleware{river.WorkerMiddlewareFunc(nil)}},
		{JobInsertMiddleware: []rivertype.JobInsertMiddleware{river.JobInsertMiddlewareFunc(nil)}},
	} {
		own.Workers, own.Queues = workers, map[string]river.QueueConfig{"a": {MaxWorkers: 1}}
		check.Is(t, check.Error(river.NewClient(connect("postgres://127.0.0.1:1/unused"), check.Must(pawlriver.Paced(own, none)))), nil)
	}
}

func TestJobOnItsOnlyAttemptOutlastsAStop(t *testing.T) {
	t.Parallel()
	const count = 8
	driver, gate, workers := connect(startPostgres(t)), check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(2), 1))), river.NewWorkers()
	check.Must(check.Must(rivermigrate.New(driver, nil)).Migrate(t.Context(), rivermigrate.DirectionUp, nil))
	var asked, runs atomic.Int64
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[named]) error { runs.Add(1); return nil }))
	client := check.Must(river.NewClient(driver, check.Must(pawlriver.Paced(&river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
	}, func(context.Context, *rivertype.JobRow) ([]pawl.Check, error) {
		asked.Add(1)
		return []pawl.Check{{Gate: gate}}, nil
	}))))
	for range count {
		check.Must(client.Insert(t.Context(), named{}, &river.InsertOpts{MaxAttempts: 1}))
	}
	for _, counter := range []*atomic.Int64{&asked, &runs} {
		check.Must(0, client.Start(t.Context()))
		check.Eventually(t, func() error {
			if n := counter.Load(); n < count {
				return fmt.Errorf("%d of %d jobs", n, count)
			}
			return nil
		})
		check.Must(0, client.StopAndCancel(t.Context()))
	}
	check.Equal(t, "runs", runs.Load(), count)
}

func TestJobPutsItselfBack(t *testing.T) {
	t.Parallel()
	driver, workers := connect(startPostgres(t)), river.NewWorkers()
	check.Must(check.Must(rivermigrate.New(driver, nil)).Migrate(t.Context(), rivermigrate.DirectionUp, nil))
	var asked, runs atomic.Int64
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[named]) error {
		return map[int64]error{1: fmt.Errorf("not yet: %w", &jobs.PutBack{After: -time.Second})}[runs.Add(1)]
	}))
	client := check.Must(river.NewClient(driver, check.Must(pawlriver.Paced(&river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}},
	}, func(context.Context, *rivertype.JobRow) ([]pawl.Check, error) {
		return nil, map[int64]error{1: &jobs.PutBack{}}[asked.Add(1)]
	}))))
	check.Must(client.Insert(t.Context(), named{}, &river.InsertOpts{MaxAttempts: 1}))
	check.Must(0, client.Start(t.Context()))
	check.Eventually(t, func() error {
		if n := runs.Load(); n != 2 {
			return fmt.Errorf("it has run %d times, want 2", n)
		}
		return nil
	})
	check.Must(0, client.Stop(t.Context()))
}
