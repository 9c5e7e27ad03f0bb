// Package pawlasynq paces the tasks of an asynq server by any of pawl's gates, with a rate for each tenant if you wish.
// A task that has to wait goes back to Redis, which is no attempt and no failure. See package [jobs] for how.
package pawlasynq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/jobs"
)

// longestPoll caps the server's two intervals. By asynq's defaults, tasks that were put back would return together every five seconds.
const longestPoll = 100 * time.Millisecond

// Checks gives the limits that a task must pass, which may be none. Its error fails the task.
type Checks func(ctx context.Context, task *asynq.Task) ([]pawl.Check, error)

// Server is an asynq server whose Run and Start pace their handler. Make one with [NewServer].
type Server struct {
	*asynq.Server
	pacer  *jobs.Pacer
	checks Checks
	copier copier
}

// NewServer takes the place of [asynq.NewServerFromRedisClient]. Its error wraps [pawl.ErrInvalid].
//
// The config's IsFailure, RetryDelayFunc and ErrorHandler never hear of a task that is put back.
// Its TaskCheckInterval and DelayedTaskCheckInterval become 100 ms at most.
func NewServer(client redis.UniversalClient, config asynq.Config, checks Checks) (*Server, error) {
	if client == nil || checks == nil {
		return nil, fmt.Errorf("%w argument: NewServer needs a client and checks", pawl.ErrInvalid)
	}
	if config.Concurrency < 1 {
		config.Concurrency = runtime.NumCPU()
	}
	pacer, err := jobs.NewPacer(config.Concurrency)
	if err != nil {
		return nil, err
	}
	for _, interval := range []*time.Duration{&config.TaskCheckInterval, &config.DelayedTaskCheckInterval} {
		*interval = min(cmp.Or(max(*interval, 0), longestPoll), longestPoll)
	}
	return &Server{
		Server: asynq.NewServerFromRedisClient(client, hidingPutBacks(config)), pacer: pacer, checks: checks,
		copier: copier{asynq.NewClientFromRedisClient(client), asynq.NewInspectorFromRedisClient(client)},
	}, nil
}

func hidingPutBacks(config asynq.Config) asynq.Config {
	own := config
	config.IsFailure = func(err error) bool {
		return !isPutBack(err) && (own.IsFailure == nil || own.IsFailure(err))
	}
	config.RetryDelayFunc = func(retried int, err error, task *asynq.Task) time.Duration {
		if back, ok := errors.AsType[*jobs.PutBack](err); ok {
			return back.After
		}
		if own.RetryDelayFunc == nil {
			return asynq.DefaultRetryDelayFunc(retried, err, task)
		}
		return own.RetryDelayFunc(retried, err, task)
	}
	config.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		if own.ErrorHandler != nil && !isPutBack(err) {
			own.ErrorHandler.HandleError(ctx, task, err)
		}
	})
	// asynq fails a task whose context ends, even one that has only waited. So the end of the base is passed on by Server.process.
	if own.BaseContext != nil {
		config.BaseContext = func() context.Context {
			base := own.BaseContext()
			return context.WithValue(context.WithoutCancel(base), baseKey{}, base)
		}
	}
	return config
}

type baseKey struct{}

func isPutBack(err error) bool {
	var back *jobs.PutBack
	return errors.As(err, &back)
}

// Run is [asynq.Server.Run].
func (s *Server) Run(handler asynq.Handler) error { return s.Server.Run(s.paced(handler)) }

// Start is [asynq.Server.Start].
func (s *Server) Start(handler asynq.Handler) error { return s.Server.Start(s.paced(handler)) }

func (s *Server) paced(handler asynq.Handler) asynq.Handler {
	if handler == nil {
		return nil // asynq says so.
	}
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		err := s.process(ctx, task, handler)
		if back, ok := errors.AsType[*jobs.PutBack](err); ok && hasNoRetry(ctx) {
			return s.copier.putBack(ctx, task, back)
		}
		return err
	})
}

func (s *Server) process(ctx context.Context, task *asynq.Task, handler asynq.Handler) error {
	if base, ok := ctx.Value(baseKey{}).(context.Context); ok {
		if base.Err() != nil {
			return &jobs.PutBack{After: time.Second}
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(base, cancel)()
	}
	checks, err := s.checks(ctx, task)
	switch {
	case err != nil && errors.Is(ctx.Err(), context.Canceled):
		return &jobs.PutBack{}
	case err != nil:
		return err
	}
	return s.pacer.Run(ctx, checks, func(ctx context.Context) error { return handler.ProcessTask(ctx, task) })
}
