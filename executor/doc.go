// Package executor runs tasks now, later, periodically, by a calendar, or as fast as a rate limit allows,
// and holds no goroutine for a task that waits.
//
// An [Executor] owns the workers and a timer wheel. A [Queue] adds a bound, keys and a [pawl.Gate]:
//
//	e, err := executor.New(executor.Config{})
//	...
//	q, err := e.NewQueue(executor.QueueConfig{Gate: limiter})
//	...
//	_, err = q.Submit(send, executor.Key(user)) // Returns at once; send starts when the limiter allows.
//
// Every accepted task succeeds, is cancelled, is reported to Config.OnError, or is handed back by [Executor.Stop].
//
// # How a queue works
//
// The usual way to pace tasks is a channel, and workers that each wait for a permit. A worker that waits for one key is then lost to all others,
// and a permit that was booked for a task is wasted if that is cancelled. To give tasks their permits first is no better: those go stale
// while the workers are busy, and are then all used at once. Here a task gets a worker and a permit together, and holds neither while it waits.
//
// A flow is the tasks of one key, with its count of running ones and its pause. Ordered is a cap of 1 on that count.
// One function says what a flow's next task waits for: its key, its share of the workers, its limit, or only a worker (queue_flow.go).
// The last kind are ready, and take turns (queue_ready.go). A task goes this one way:
//
//  1. It is accepted, and joins its flow: at once, when it is due, or with a batch from the queue's inbox (queue_submit.go).
//  2. A free worker turns to the next ready flow, takes a permit for its first task, and starts that (queue_serve.go).
//  3. If there is no permit, the flow stands in the line of its limit, by way of a lane, and the worker goes on to other work.
//     The line gives a permit when that is due and a worker is free, and workers start such tasks before all others (queue_lane.go).
//     If no worker is free, the flow is ready again, and the next one that comes tells the line.
//
// So a permit never has to be renewed, and goes back only if its task leaves in the moment before its start.
// queue_task.go lists the places in which a task can lie on that way.
//
// # Locks
//
// One lock guards an executor's wheel, queues and counts. Whoever releases it starts the worker or the reporter that their change calls for.
// Submitters mostly bypass it through an inbox. A line's lock comes before it, and no code of the user's runs under it.
// worker.go explains the workers, lend.go how a waiting task lends its own, and calendar.go how timers follow the wall clock.
package executor
