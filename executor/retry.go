package executor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/tick"
)

// Backoff says how often and how soon a task is retried.
type Backoff struct {
	// Attempts is the most runs, the first included. It must be at least 1.
	Attempts int
	// Base is the wait after the first failure, and it doubles with each further one. The default is 100 ms.
	// Each wait is then shortened by a random part of up to half.
	Base time.Duration
	// Max caps the doubling. The default is 30 s, or Base if that is more.
	Max time.Duration
}

// retry is the progress of one task's attempts. While the task runs, its worker has it alone.
type retry struct {
	Backoff
	attempts int
	failure  error
	// hasRun is set even if every run has been put back.
	hasRun bool
	// wait is the time until the next attempt, or negative if there is none.
	wait time.Duration
}

// Retry runs a failed task again, unless its error is [Permanent]. In a queue, each attempt takes a permit of its own.
// Only the last failure goes to OnError; OnRun sees them all. It is not for periodic tasks, which have a next run anyway.
// A task that Shutdown drops with attempts left has an error that wraps both [ErrClosed] and its own.
//
// If the error, or one that it wraps, has the method RetryAfter() time.Duration, the wait is as that says, even above Max.
func Retry(b Backoff) Option {
	return Option{&retryOption, argument{number: int64(b.Attempts), span: b.Base, longest: b.Max}}
}

var retryOption = optionKind{"Retry", anyCall &^ (callEvery | callOn), func(s *spec, a argument) error {
	b := Backoff{Attempts: int(a.number), Base: a.span, Max: a.longest}
	if err := cmp.Or(notNegative("option", "Retry's Base", b.Base), notNegative("option", "Retry's Max", b.Max)); err != nil {
		return err
	}
	r := &retry{Backoff: b}
	r.Base = cmp.Or(b.Base, min(100*time.Millisecond, cmp.Or(b.Max, tick.Never)))
	r.Max = cmp.Or(b.Max, max(30*time.Second, r.Base))
	s.ownExtras().retry = r
	switch {
	case r.Attempts < 1:
		return fmt.Errorf("%w option: Retry's Attempts is %d, want at least 1", pawl.ErrInvalid, r.Attempts)
	case r.Max < r.Base:
		return fmt.Errorf("%w option: Retry's Max is %v, want at least its Base of %v", pawl.ErrInvalid, r.Max, r.Base)
	}
	return nil
}}

// Permanent marks err as not worth a retry. The result wraps err, and is nil if that is.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// RetryAfter marks err as worth a retry after d, as when a server has said so. The result wraps err, and is nil if that is.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return &delayError{err, d}
}

type delayError struct {
	error
	delay time.Duration
}

func (e *delayError) Unwrap() error { return e.error }

func (e *delayError) RetryAfter() time.Duration { return e.delay }

// PutBack is the error with which a task asks to run again after d, because it was told to wait and has not failed.
// That needs no [Retry], and does not count as an attempt. For a periodic task it is a failure like any other.
func PutBack(d time.Duration) error { return putBackError{d} }

type putBackError struct{ wait time.Duration }

func (e putBackError) Error() string {
	return fmt.Sprintf("executor: the task was put back for %v", e.wait)
}

// RetryAfter makes it an overload to an adaptive queue.
func (e putBackError) RetryAfter() time.Duration { return e.wait }

// namesWait is an error that says when to retry.
type namesWait interface {
	error
	RetryAfter() time.Duration
}

// consider sets the wait that follows a failure, if there is to be another attempt.
func (r *retry) consider(err error) {
	r.failure = err
	if _, permanent := errors.AsType[*permanentError](err); permanent || r.attempts >= r.Attempts {
		return
	}
	if named, ok := errors.AsType[namesWait](err); ok {
		r.wait = max(named.RetryAfter(), 0)
		return
	}
	full := min(tick.Duration(tick.Mul(uint64(r.Base), 1<<min(r.attempts-1, 63))), r.Max)
	r.wait = randomBetween(full-full/2, full)
}

// willRetry reports whether a task whose run has failed gets another.
func (t *task) willRetry() bool {
	r := t.spec.retry
	return r != nil && r.wait >= 0 && !t.stopped
}

// putBack is retry for a run that does not count.
func (e *Executor) putBack(t *task, wait time.Duration) {
	if t.spec.retry == nil {
		t.ownSpec().ownExtras().retry = &retry{Backoff: Backoff{Attempts: 1}, attempts: 1}
	}
	t.spec.retry.attempts--
	t.spec.retry.wait = wait
	e.retry(t)
}

// retry makes a failed task pending again. It was accepted once, so no bound refuses it now.
func (e *Executor) retry(t *task) {
	e.countRetry(t)
	t.spec.retry.hasRun = true
	e.move(t.spec.queue, stageRunning, stagePending, 1)
	at := tick.Add(e.now, t.spec.retry.wait)
	t.place, t.at = inWheel, at
	if q := t.spec.queue; q != nil {
		q.awaitRetry(t)
	}
	if e.phase < closing {
		e.await(t, at)
	} else {
		t.abandon(e)
	}
}
