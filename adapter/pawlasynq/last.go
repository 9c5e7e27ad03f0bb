package pawlasynq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl/pawl/jobs"
)

// This file puts back a task that has no retry left.
//
// asynq archives such a task after any error, before it asks whether that is a failure. So a copy takes its place, which has a retry
// to spare, and a header that forbids its use for a failure.

const (
	// OriginalIDHeader is set on the copy of a task that was put back when it had no retry left. It has that task's ID.
	OriginalIDHeader = "pawl-original-id"
	copySuffix       = ":pawl"
	copyRetryGap     = 500 * time.Millisecond
)

type copier struct {
	client    *asynq.Client
	inspector *asynq.Inspector
}

func hasNoRetry(ctx context.Context) bool {
	retried, _ := asynq.GetRetryCount(ctx)
	most, _ := asynq.GetMaxRetry(ctx)
	return retried >= most
}

// putBack keeps trying until the task's context ends, as it has no other way to keep the task.
func (c copier) putBack(ctx context.Context, task *asynq.Task, back *jobs.PutBack) error {
	for {
		// The copy's ID follows from the task's, so one that is there already was made by an earlier try.
		err := c.enqueueCopy(ctx, task, back.After)
		if err == nil || errors.Is(err, asynq.ErrTaskIDConflict) {
			return errors.Join(back, asynq.RevokeTask)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the task could not be put back: %w", err)
		case <-time.After(copyRetryGap):
		}
	}
}

func (c copier) enqueueCopy(ctx context.Context, task *asynq.Task, after time.Duration) error {
	id, _ := asynq.GetTaskID(ctx)
	queue, _ := asynq.GetQueueName(ctx)
	info, err := c.inspector.GetTaskInfo(queue, id)
	if err != nil {
		return err
	}
	headers := map[string]string{OriginalIDHeader: id}
	maps.Copy(headers, task.Headers())
	options := []asynq.Option{
		asynq.TaskID(id + copySuffix), asynq.Queue(queue), asynq.MaxRetry(1), asynq.ProcessIn(after), asynq.Timeout(info.Timeout), asynq.Retention(info.Retention),
	}
	if !info.Deadline.IsZero() {
		options = append(options, asynq.Deadline(info.Deadline))
	}
	_, err = c.client.EnqueueContext(ctx, asynq.NewTaskWithHeaders(task.Type(), task.Payload(), headers), options...)
	return err
}

// asLastAttempt keeps a copy from being retried after a failure.
func asLastAttempt(task *asynq.Task, run func() error) (err error) {
	if _, isCopy := task.Headers()[OriginalIDHeader]; isCopy {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
			}
			if err != nil && !isPutBack(err) {
				err = fmt.Errorf("%w: %w", err, asynq.SkipRetry)
			}
		}()
	}
	return run()
}
