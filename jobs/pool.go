package jobs

import "time"

// This file says how long a job may hold a worker while it waits.
//
// Jobs that wait leave some workers free, but that is not enough for a small pool. asynq hands out a second's jobs together, and
// if those without room went back, a limit with a small burst would have no job for the rest of that second. So they may take
// the last workers too. As that holds up the engine's ready list, they do so only after the list has been empty, and only until
// the second is nearly over. What is left then goes back at full speed until the list is empty again, however long a backlog it has.

const (
	// backlogWait is a little over a second, as engines hand out the jobs of a whole second together.
	// A job whose flow has no backlog may wait for longer, and so gets through a line that another's keeps full.
	backlogWait, longestWait = 1200 * time.Millisecond, 1800 * time.Millisecond
	// waitersPerFreeWorker bounds the jobs that wait for one limit, so that others find a worker. It is twice that for a flow without a backlog.
	waitersPerFreeWorker = 4
	// A limit that has just begun to refuse may have a fresh backlog. So for firstMoment most workers stay free to send that back.
	// Otherwise the process with the line would get few of those jobs, and run out of them long before the others.
	firstMoment, freeWorkersPerFirstWaiter = time.Second, 4
	// lull is how long a free worker gets no job before the ready list counts as empty. asynq then pauses for at least 50 ms.
	lull = 40 * time.Millisecond
	// clearing is the end of a second, in which the list is emptied in time for the next second's jobs.
	// A job may stay up to overtime longer behind a line, as those ahead of it free their workers.
	clearing, overtime = 75 * time.Millisecond, 300 * time.Millisecond
)

type pool struct {
	// busy counts the calls of Run.
	workers, busy int
	// quietSince is when the last job came, or a worker became free for the next.
	quietSince time.Time
	// Until holdUntil, jobs that wait may take the last workers.
	holdUntil time.Time
}

func (p *pool) enter(now time.Time) {
	if now.Sub(p.quietSince) >= lull {
		// A job that comes late in a second may be just ahead of the next second's.
		p.holdUntil = now.Add(time.Second / 4).Truncate(time.Second).Add(time.Second - clearing)
	}
	p.busy++
	p.quietSince = now
}

func (p *pool) leave(now time.Time) {
	if p.busy >= p.workers {
		p.quietSince = now
	}
	p.busy--
}

// patience is how long a job of that flow may wait.
func (p *pool) patience(f *flow, now time.Time) time.Duration {
	waiting, free := f.limit.waiting, p.workers-p.busy
	patience, room := backlogWait, waitersPerFreeWorker*free
	if !f.lastAt.After(now) {
		patience, room = longestWait, 2*room
	}
	switch {
	case now.Sub(f.limit.since) < firstMoment && freeWorkersPerFirstWaiter*waiting > free:
		return 0
	case waiting < room:
		return patience
	case now.Before(p.holdUntil):
		return p.holdUntil.Sub(now) + min(f.line(), overtime)
	}
	return 0
}
