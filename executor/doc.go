// Package executor runs tasks now, later, periodically, by a calendar, or as fast as a rate limit allows,
// and holds no goroutine for a task that waits.
//
// An [Executor] owns the workers and a timer wheel. A [Queue] adds a bound and a [pawl.Gate]:
//
//	e, err := executor.New(executor.Config{})
//	...
//	q, err := e.NewQueue(executor.QueueConfig{Gate: limiter})
//	...
//	_, err = q.Submit(send) // Returns at once; send starts when the limiter allows.
//
// Every accepted task succeeds, is cancelled, is reported to Config.OnError, or is handed back by [Executor.Stop].
package executor
