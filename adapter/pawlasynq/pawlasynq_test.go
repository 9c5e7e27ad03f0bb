//go:build unix

package pawlasynq_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlasynq"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/fleet"
	"github.com/pawl/pawl/internal/testkit/program"
	"github.com/pawl/pawl/internal/testkit/redisserver"
	"github.com/pawl/pawl/jobs"
)

func connect(address string) *redis.Client { return redis.NewClient(&redis.Options{Addr: address}) }

var engine = fleet.Engine{
	Start: func(t *testing.T) (string, func([]string)) {
		address := redisserver.Start(t).Addr
		client := asynq.NewClientFromRedisClient(connect(address))
		return address, func(jobs []string) {
			for _, job := range jobs {
				check.Must(client.Enqueue(asynq.NewTask(job, nil)))
			}
		}
	},
	NewGate: func(address string, p pawl.Policy) pawl.Gate {
		return check.Must(pawlredis.New(connect(address), "jobs", p))
	},
	StartWorkers: func(address string, checks func(string) []pawl.Check, run, fail func(string)) {
		config := asynq.Config{Concurrency: fleet.Workers, ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, task *asynq.Task, _ error) { fail(task.Type()) })}
		server := check.Must(pawlasynq.NewServer(connect(address), config, func(_ context.Context, task *asynq.Task) ([]pawl.Check, error) {
			return checks(task.Type()), nil
		}))
		check.Must(0, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			if retried, _ := asynq.GetRetryCount(ctx); retried > 0 {
				fail(task.Type())
			}
			run(task.Type())
			return nil
		})))
	},
}

func TestMain(m *testing.M)    { engine.Main(m) }
func TestBacklog(t *testing.T) { engine.TestBacklog(t) }
func TestOutage(t *testing.T)  { engine.TestOutage(t) }
func TestKill(t *testing.T)    { engine.TestKill(t) }

func TestTaskWithoutRetriesIsPutBackAndStillRunsOnce(t *testing.T) {
	t.Parallel()
	const count = 30
	client, gate := connect(redisserver.Start(t).Addr), check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(10), 10)))
	for i := range count {
		check.Must(asynq.NewClientFromRedisClient(client).Enqueue(asynq.NewTask(fmt.Sprint(i%3), nil), asynq.MaxRetry(0), asynq.Timeout(time.Hour)))
	}
	var runs, copies, failures atomic.Int64
	server := check.Must(pawlasynq.NewServer(client, asynq.Config{
		Concurrency: 1, LogLevel: asynq.FatalLevel,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
		ErrorHandler:   asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { failures.Add(1) }),
	}, func(context.Context, *asynq.Task) ([]pawl.Check, error) { return []pawl.Check{{Gate: gate}}, nil }))
	check.Must(0, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		runs.Add(1)
		if task.Headers()[pawlasynq.OriginalIDHeader] != "" {
			copies.Add(1)
		}
		deadline, _ := ctx.Deadline()
		check.Equal(t, "it has its timeout", time.Until(deadline) > 50*time.Minute, true)
		if task.Type() == "2" {
			panic("it fails badly")
		}
		return map[string]error{"1": errors.New("it fails")}[task.Type()]
	})))
	defer server.Shutdown()
	check.Eventually(t, func() error {
		if queue, err := asynq.NewInspectorFromRedisClient(client).GetQueueInfo("default"); err != nil || queue.Size != 2*count/3 || queue.Archived != queue.Size {
			return errors.Join(err, fmt.Errorf("want only the failed ones, archived: %+v", queue))
		}
		return nil
	})
	check.Equal(t, "runs", runs.Load(), count)
	check.Equal(t, "failures", failures.Load(), 2*count/3)
	check.Equal(t, "some were copied", copies.Load() > 0, true)
}

func TestNewServerNeedsItsArguments(t *testing.T) {
	check.Is(t, check.Error(pawlasynq.NewServer(nil, asynq.Config{}, nil)), pawl.ErrInvalid, "a client and checks")
}

func TestExampleRuns(t *testing.T) {
	t.Parallel()
	program.Run(t, "examples/tenants", []string{"-redis", redisserver.Start(t).Addr}, "", `(?s)small is done.*large is done`)
}

// putBackOnce starts a server that puts each task back the first time that it sees its type.
func putBackOnce(t *testing.T, config asynq.Config, handler asynq.HandlerFunc) (*asynq.Client, *asynq.Inspector) {
	t.Helper()
	client := connect(redisserver.Start(t).Addr)
	var seen sync.Map
	config.LogLevel, config.RetryDelayFunc = asynq.FatalLevel, func(int, error, *asynq.Task) time.Duration { return 0 }
	server := check.Must(pawlasynq.NewServer(client, config, func(_ context.Context, task *asynq.Task) ([]pawl.Check, error) {
		if _, again := seen.LoadOrStore(task.Type(), true); again {
			return nil, nil
		}
		spent := check.Must(pawl.New(pawl.GCRA(pawl.Every(2*time.Second), 1)))
		spent.Allow()
		return []pawl.Check{{Gate: spent}}, nil
	}))
	check.Must(0, server.Start(handler))
	t.Cleanup(server.Shutdown)
	return asynq.NewClientFromRedisClient(client), asynq.NewInspectorFromRedisClient(client)
}

func TestTasksThatReuseAnIDAllRun(t *testing.T) {
	t.Parallel()
	var runs atomic.Int64
	client, _ := putBackOnce(t, asynq.Config{}, func(_ context.Context, task *asynq.Task) error {
		check.Equal(t, "its first ID", task.Headers()[pawlasynq.OriginalIDHeader], "report")
		runs.Add(1)
		return nil
	})
	for _, name := range []string{"first", "second"} {
		check.Eventually(t, func() error {
			return check.Error(client.Enqueue(asynq.NewTask(name, nil), asynq.TaskID("report"), asynq.MaxRetry(0)))
		})
	}
	check.Eventually(t, func() error {
		if n := runs.Load(); n != 2 {
			return fmt.Errorf("%d of 2 have run", n)
		}
		return nil
	})
}

func TestCopyIsOnItsLastAttempt(t *testing.T) {
	t.Parallel()
	var runs, panics atomic.Int64
	client, inspector := putBackOnce(t, asynq.Config{ErrorHandler: asynq.ErrorHandlerFunc(func(ctx context.Context, _ *asynq.Task, err error) {
		retried, _ := asynq.GetRetryCount(ctx)
		most, _ := asynq.GetMaxRetry(ctx)
		check.Equal(t, "retries left", most-retried, 0)
		if asynq.IsPanicError(err) {
			panics.Add(1)
		}
	})}, func(_ context.Context, task *asynq.Task) error {
		runs.Add(1)
		if task.Type() == "panics" {
			panic("it fails badly")
		}
		<-t.Context().Done()
		return nil
	})
	for _, name := range []string{"panics", "times out"} {
		check.Must(client.Enqueue(asynq.NewTask(name, nil), asynq.MaxRetry(0), asynq.Timeout(2*time.Second)))
	}
	check.Eventually(t, func() error {
		if queue, err := inspector.GetQueueInfo("default"); err != nil || queue.Archived != 2 {
			return errors.Join(err, fmt.Errorf("want both archived: %+v", queue))
		}
		return nil
	})
	check.Equal(t, "runs", runs.Load(), 2)
	check.Equal(t, "panics", panics.Load(), 1)
}

func TestTasksOutlastTheEndOfTheBaseContext(t *testing.T) {
	t.Parallel()
	client, gate := connect(redisserver.Start(t).Addr), check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(1), 1)))
	base, stop := context.WithCancel(t.Context())
	defer stop()
	var asked, failures atomic.Int64
	server := check.Must(pawlasynq.NewServer(client, asynq.Config{
		Concurrency: 10, LogLevel: asynq.FatalLevel, BaseContext: func() context.Context { return base },
		ErrorHandler: asynq.ErrorHandlerFunc(func(context.Context, *asynq.Task, error) { failures.Add(1) }),
	}, func(_ context.Context, task *asynq.Task) ([]pawl.Check, error) {
		if task.Type() != "waits" {
			return nil, nil
		}
		asked.Add(1)
		gate.Allow()
		time.AfterFunc(50*time.Millisecond, stop)
		return []pawl.Check{{Gate: gate}}, nil
	}))
	enqueue := func(name string, retries int) {
		check.Must(asynq.NewClientFromRedisClient(client).Enqueue(asynq.NewTask(name, nil), asynq.MaxRetry(retries)))
	}
	check.Must(0, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		check.Equal(t, "the task that runs", task.Type(), "runs")
		enqueue("waits", 0)
		enqueue("waits", 1)
		<-ctx.Done()
		enqueue("comes later", 0)
		return ctx.Err()
	})))
	defer server.Shutdown()
	enqueue("runs", 0)
	check.Eventually(t, func() error {
		queue, err := asynq.NewInspectorFromRedisClient(client).GetQueueInfo("default")
		if err != nil || asked.Load() == 0 || queue.Processed < 7 || queue.Size != 4 || queue.Archived != 1 {
			return errors.Join(err, fmt.Errorf("want three tasks to keep coming, and the one that ran archived: %+v", queue))
		}
		return nil
	})
	check.Equal(t, "failures", failures.Load(), 1)
}

func TestTaskPutsItselfBack(t *testing.T) {
	t.Parallel()
	client := connect(redisserver.Start(t).Addr)
	var asked, runs atomic.Int64
	server := check.Must(pawlasynq.NewServer(client, asynq.Config{LogLevel: asynq.FatalLevel}, func(context.Context, *asynq.Task) ([]pawl.Check, error) {
		return nil, map[int64]error{1: &jobs.PutBack{}}[asked.Add(1)]
	}))
	check.Must(asynq.NewClientFromRedisClient(client).Enqueue(asynq.NewTask("only", nil), asynq.MaxRetry(0)))
	check.Must(0, server.Start(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		return map[int64]error{1: fmt.Errorf("not yet: %w", &jobs.PutBack{After: -time.Second})}[runs.Add(1)]
	})))
	defer server.Shutdown()
	check.Eventually(t, func() error {
		if n := runs.Load(); n != 2 {
			return fmt.Errorf("it has run %d times, want 2", n)
		}
		return nil
	})
}
