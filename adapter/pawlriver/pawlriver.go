// Package pawlriver paces the jobs of a River client by any of pawl's gates, with a rate for each tenant if you wish.
// A job that has to wait is snoozed, which is no attempt and no failure. See package [jobs] for how.
package pawlriver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/jobs"
)

// River finds snoozed jobs only by polling, and fills free workers once in a cooldown. Its defaults would leave a limit unused.
const pollInterval, cooldown = 100 * time.Millisecond, 10 * time.Millisecond

// Checks gives the limits that a job must pass, which may be none. Its error fails the job.
type Checks func(ctx context.Context, job *rivertype.JobRow) ([]pawl.Check, error)

// Paced returns a copy of config for [river.NewClient], with which jobs run only when their checks pass. Its error wraps [pawl.ErrInvalid].
//
// The config must have its Queues. One that is added later is taken to have as few workers as the smallest of those.
// Unless they are set, FetchPollInterval becomes 100 ms, and FetchCooldown 10 ms.
func Paced(config *river.Config, checks Checks) (*river.Config, error) {
	if config == nil || len(config.Queues) == 0 || checks == nil {
		return nil, fmt.Errorf("%w argument: Paced needs a config with Queues, and checks", pawl.ErrInvalid)
	}
	pacers, fewest := map[string]*jobs.Pacer{}, river.QueueNumWorkersMax
	for name, queue := range config.Queues {
		pacer, err := jobs.NewPacer(queue.MaxWorkers)
		if err != nil {
			return nil, fmt.Errorf("queue %q: %w", name, err)
		}
		pacers[name], fewest = pacer, min(fewest, queue.MaxWorkers)
	}
	forOthers, err := jobs.NewPacer(fewest)
	if err != nil {
		return nil, err
	}
	pace := river.WorkerMiddlewareFunc(func(ctx context.Context, job *rivertype.JobRow, work func(context.Context) error) error {
		limits, err := checks(ctx, job)
		if err == nil {
			err = cmp.Or(pacers[job.Queue], forOthers).Run(ctx, limits, work)
		}
		if back, ok := errors.AsType[*jobs.PutBack](err); ok {
			return river.JobSnooze(max(back.After, 0))
		}
		return err
	})
	paced := *config
	// It is the outermost, so that the others see only jobs that run. River puts Plugins outside it.
	//nolint:staticcheck // River refuses Middleware beside its two older fields.
	if len(config.WorkerMiddleware)+len(config.JobInsertMiddleware) > 0 {
		paced.WorkerMiddleware = slices.Concat([]rivertype.WorkerMiddleware{pace}, config.WorkerMiddleware)
	} else {
		paced.Middleware = slices.Concat([]rivertype.Middleware{pace}, config.Middleware)
	}
	paced.FetchCooldown = cmp.Or(config.FetchCooldown, min(cooldown, cmp.Or(config.FetchPollInterval, cooldown)))
	paced.FetchPollInterval = cmp.Or(config.FetchPollInterval, max(pollInterval, paced.FetchCooldown))
	for _, queue := range config.Queues { // River refuses a cooldown that is longer than the interval.
		if config.FetchPollInterval == 0 && queue.FetchPollInterval == 0 {
			paced.FetchPollInterval = max(paced.FetchPollInterval, queue.FetchCooldown)
		}
	}
	return &paced, nil
}
