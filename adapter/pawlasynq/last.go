package pawlasynq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/pawl/pawl/jobs"
)

// This file puts back a task that has no retry left.
//
// asynq archives such a task after any error, before it asks whether that is a failure. So each time a copy takes its place.
// That has no retry either: asynq would spend a spare one after a timeout or a crash, and run the task twice.

const (
	// OriginalIDHeader is set on the copy of a task that was put back when it had no retry left. It has that task's ID.
	OriginalIDHeader = "pawl-original-id"
	copyMark         = ":pawl:"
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
	// A later task may have the same ID as this one, but not the same tag. So a copy that is there already was made by an earlier try.
	tag := rand.Text()
	for {
		err := c.enqueueCopy(ctx, task, tag, back.After)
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

func (c copier) enqueueCopy(ctx context.Context, task *asynq.Task, tag string, after time.Duration) error {
	id, _ := asynq.GetTaskID(ctx)
	queue, _ := asynq.GetQueueName(ctx)
	info, err := c.inspector.GetTaskInfo(queue, id)
	if err != nil {
		return err
	}
	original, _, _ := strings.Cut(id, copyMark)
	headers := map[string]string{}
	maps.Copy(headers, task.Headers())
	headers[OriginalIDHeader] = original
	options := []asynq.Option{
		asynq.TaskID(original + copyMark + tag), asynq.Queue(queue), asynq.MaxRetry(0),
		asynq.ProcessIn(after), asynq.Timeout(info.Timeout), asynq.Retention(info.Retention),
	}
	if !info.Deadline.IsZero() {
		options = append(options, asynq.Deadline(info.Deadline))
	}
	_, err = c.client.EnqueueContext(ctx, asynq.NewTaskWithHeaders(task.Type(), task.Payload(), headers), options...)
	return err
}
