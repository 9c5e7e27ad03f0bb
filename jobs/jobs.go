// Package jobs paces the jobs of an engine that keeps them itself, such as asynq or River. The adapters for those are built on it.
//
// A job that a limit refuses must not hold its worker for long, or one tenant would take them all. Nor can it simply go back for
// its RetryAfter: a backlog would return all at once, and be refused again. So a job waits only for a moment, and only while
// that spares others. Otherwise it goes back with a time of its own, behind the others of its keys, spread at the limit's rate.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pawl/pawl"
)

const (
	// Warnings are logged once in logEvery.
	logEvery = 10 * time.Second
	// Jobs at a limit that time does not refill come back after spentDelay at least, and within spentSpread.
	spentDelay, spentSpread = time.Minute, 5 * time.Minute
)

// Pacer paces the jobs that one pool of workers runs. Make one with [NewPacer]. It needs no closing.
type Pacer struct {
	mu       sync.Mutex
	pool     pool
	schedule schedule
	loggedAt time.Time
}

// NewPacer is given the most jobs that the engine runs at once. Its error wraps [pawl.ErrInvalid].
func NewPacer(workers int) (*Pacer, error) {
	if workers < 1 {
		return nil, fmt.Errorf("%w argument: a pacer has %d workers, want at least 1", pawl.ErrInvalid, workers)
	}
	return &Pacer{pool: pool{workers: workers}}, nil
}

// PutBack is the error by which [Pacer.Run] says that a job has not run, and is to come again. That is no attempt, and no failure.
// A job, or its function of checks, may return one too.
type PutBack struct {
	// After is how long the job is to stay away. A pacer's is at most an hour.
	After time.Duration
}

func (p *PutBack) Error() string { return fmt.Sprint("put back by a rate limit for ", p.After) }

// Run calls job if all checks admit it, as [pawl.DecideAll] would, at once or after a short wait. It then returns the job's error.
//
// Otherwise it returns a [*PutBack], and does so too if a gate fails or ctx ends. Only an invalid check, or a cost that its policy
// cannot hold, is an error of the job's, which wraps [pawl.ErrInvalid] or [pawl.ErrNever].
func (p *Pacer) Run(ctx context.Context, checks []pawl.Check, job func(context.Context) error) error {
	p.note(p.pool.enter)
	defer p.note(p.pool.leave)
	if len(checks) == 0 {
		return job(ctx)
	}
	ticket, err := p.admit(ctx, checks)
	if err != nil {
		return err
	}
	p.noteAdmission(checks)
	return job(context.WithValue(ctx, ticketKey{}, &ticket))
}

// admit returns a ticket that is allowed, or the error for Run.
func (p *Pacer) admit(job context.Context, checks []pawl.Check) (pawl.Ticket, error) {
	ctx := job
	if deadline, ok := job.Deadline(); ok { // An engine fails a job at its deadline, so a gate that hangs is left before.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(job, time.Until(deadline)/2)
		defer cancel()
	}
	ticket, err := pawl.DecideAll(ctx, checks...)
	if errors.Is(err, pawl.ErrInvalid) {
		return ticket, err
	}
	var key flowKey
	if err == nil && isMatterOfTime(&ticket) {
		refuser, state := refuserOf(ctx, checks[max(ticket.Refuser, 0)], ticket.Decision)
		key = flowKeyOf(checks, refuser.limit)
		ticket, err = p.wait(ctx, key, refuser, &state, checks, &ticket)
	}
	switch {
	case err != nil && job.Err() != nil:
		return ticket, &PutBack{}
	case err != nil:
		return ticket, p.putBackAfterError(job, err)
	case ticket.Never:
		return ticket, p.afterNever(ctx, checks, &ticket)
	case !ticket.Allowed:
		return ticket, p.putBack(key, &ticket.Decision)
	}
	return ticket, nil
}

// afterNever keeps a job that a top-up or a new rate would let run.
func (p *Pacer) afterNever(ctx context.Context, checks []pawl.Check, refusal *pawl.Ticket) error {
	c := checks[max(refusal.Refuser, 0)]
	refuser, state := refuserOf(ctx, c, refusal.Decision)
	if c.Cost < 0 || len(refuser.policy.Rules()) > 0 && state.Limit > 0 && refuser.cost > float64(state.Limit) {
		return fmt.Errorf("check %d of the job: %w", refusal.Refuser, pawl.ErrNever)
	}
	p.warn(ctx, "pawl: jobs are put back, as their limit is spent and time does not refill it", "key", pawl.RedactKey(c.Key))
	return &PutBack{spentDelay + rand.N(spentSpread-spentDelay)}
}

func (p *Pacer) putBack(key flowKey, refusal *pawl.Decision) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if refusal.Full { // That tells of no rate, and meets the jobs of all keys alike.
		return &PutBack{max(p.schedule.putBackInOutage(time.Now()), min(refusal.RetryAfter, longestDelay))}
	}
	return &PutBack{p.schedule.putBack(key, time.Now(), refusal.RetryAfter)}
}

func (p *Pacer) noteAdmission(checks []pawl.Check) {
	p.mu.Lock()
	hasRefused := p.schedule.limits.Len() > 0
	p.mu.Unlock()
	if !hasRefused {
		return
	}
	demands := demandsOf(checks...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.schedule.noteAdmission(demands, time.Now())
}

func (p *Pacer) note(event func(now time.Time)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	event(time.Now())
}

// wait has a refused job stand in line, if that is for a moment and spares others. It returns the last answer.
func (p *Pacer) wait(ctx context.Context, key flowKey, refuser demand, state *pawl.Decision, checks []pawl.Check, refusal *pawl.Ticket) (pawl.Ticket, error) {
	p.mu.Lock()
	now := time.Now()
	f := p.schedule.noteRefusal(key, refuser, state, now)
	l, patience := f.limit, p.pool.patience(f, now)
	if deadline, ok := ctx.Deadline(); ok { // The job needs most of its time for itself.
		patience = min(patience, deadline.Sub(now)/2)
	}
	// A leaky bucket turns away those for whom its queue has no room. They ask again, unless too many are ahead.
	hasQueue := refuser.hasQueue()
	if refusal.RetryAfter > patience || hasQueue && f.line() > patience {
		p.mu.Unlock()
		return *refusal, nil
	}
	l.waiting++
	p.mu.Unlock()
	defer p.note(func(time.Time) { l.waiting-- })
	for end := now.Add(patience); ; {
		ticket, err := pawl.AdmitAll(ctx, time.Until(end), checks...)
		if err != nil || !hasQueue || !isMatterOfTime(&ticket) || ticket.RetryAfter >= time.Until(end) {
			ticket.RetryAfter = min(ticket.RetryAfter, patience) // The rest is for those who were in line, of whom the schedule knows.
			return ticket, err
		}
		select {
		case <-ctx.Done():
			return ticket, ctx.Err()
		case <-time.After(ticket.RetryAfter):
		}
	}
}

func isMatterOfTime(t *pawl.Ticket) bool { return !t.Allowed && !t.Never && !t.Full }

func (p *Pacer) putBackAfterError(ctx context.Context, err error) error {
	p.warn(ctx, "pawl: jobs are put back, as their limit gives no answer", "error", err.Error())
	p.mu.Lock()
	defer p.mu.Unlock()
	return &PutBack{p.schedule.putBackInOutage(time.Now())}
}

func (p *Pacer) warn(ctx context.Context, message, name, value string) {
	p.mu.Lock()
	logs := time.Since(p.loggedAt) >= logEvery
	if logs {
		p.loggedAt = time.Now()
	}
	p.mu.Unlock()
	if logs {
		slog.WarnContext(ctx, message, name, value)
	}
}

type ticketKey struct{}

// Settle corrects the cost of the running job's check of that index, as [pawl.Ticket.Settle] does. ctx is the job's.
func Settle(ctx context.Context, check int, actual int64) error {
	ticket, ok := ctx.Value(ticketKey{}).(*pawl.Ticket)
	if !ok {
		return fmt.Errorf("%w context: it is not that of a job with checks", pawl.ErrInvalid)
	}
	return ticket.Settle(ctx, check, actual)
}
