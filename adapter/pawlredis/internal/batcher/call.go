package batcher

import (
	"context"
	"errors"
	"math"
	"time"
)

// Terms say what becomes of a call under overload, and when its caller leaves. By the zero Terms, it is refused only at the backlog's cap,
// and is withdrawn or undone with its caller.
type Terms struct {
	// Trips, unless it is 0, is how many calls in a row the caller has to make by Deadline. The first is refused if they would not fit.
	// Without a Deadline, each has the timeout.
	Trips    int
	Deadline time.Time
	// Leads is set if a further call follows that no other is like. The call keeps a place in the backlog for that, even if it is merged.
	Leads bool
	// Stands is set if the call is to take effect whether or not its caller waits for that.
	Stands bool
	// StandsInOutage is set if the caller acts as if admitted when the server is silent. A call that was sent is then not undone.
	StandsInOutage bool
}

// call is one try at an op.
type call struct {
	Terms
	user   *User
	target *Target
	op     string
	// left is the time in which it is to be answered.
	now, left time.Duration
	// post is nil if a caller waits.
	post *post
}

// announces returns the calls that the server is to have time for: those of a new decision, or one that gives tokens back.
func (c *call) announces() int {
	if c.Stands {
		return 1
	}
	return c.Trips
}

// Do runs an op and returns its answer. It tries again while the server says that it has run nothing, and may be ready soon.
func (u *User) Do(ctx context.Context, target Target, op string, terms Terms) (Answer, error) {
	u.callers.Add(1)
	defer u.countDown(&u.callers)
	if u.isClosed.Load() && !terms.Stands {
		return Answer{}, ErrClosed
	}
	if !terms.Stands { // One that does must not be lost to its context here.
		if err := u.batcher.routes.await(ctx); err != nil {
			return Answer{}, err
		}
	}
	c := call{Terms: terms, user: u, target: &target, op: op, now: u.Now()}
	for since := c.now; ; c.now = u.Now() {
		l, _ := u.batcher.routes.laneOf(target.Key)
		a, err := u.try(ctx, l, &c)
		if err == nil {
			u.noteAnswer()
			return a, nil
		}
		pause, err := l.pauseAfter(err, u.Now()-since, u.timeout)
		if err != nil {
			return Answer{}, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			if terms.Stands {
				u.GiveBack(target, op, nil)
			}
			return Answer{}, l.explain(ctx, since)
		}
	}
}

func (u *User) try(ctx context.Context, l *lane, c *call) (Answer, error) {
	c.left = math.MaxInt64
	if c.Trips > 0 {
		c.left = u.timeout
		if !c.Deadline.IsZero() {
			c.left = min(c.left, (c.Deadline.Sub(u.batcher.epoch)-c.now)/time.Duration(c.Trips))
		}
	}
	sent, r, err := l.enqueue(ctx, c)
	if err != nil {
		return Answer{}, err
	}
	var overdue <-chan time.Time // It is nil if the batch ends by this user's timeout anyway.
	if u.timeout < u.batcher.timeout() {
		overdue = time.After(u.timeout)
	}
	for err == nil {
		select {
		case <-sent.done:
			if sent.err == nil {
				return r.take()
			}
			r.leave(c.Stands, c.StandsInOutage && !IsBusy(sent.err), false)
			return Answer{}, sent.err
		case <-ctx.Done():
			err = l.explain(ctx, c.now)
		case <-overdue:
			var left time.Duration
			left, err = l.timeLeft(sent, c.now, u.timeout)
			overdue = time.After(left)
		}
	}
	r.leave(c.Stands, c.StandsInOutage && !IsBusy(err) && !errors.Is(err, context.Canceled), true)
	return Answer{}, err
}

// post is a call that has no goroutine of its own. One for each batch stands in for all its posts.
type post struct {
	target Target
	op     string
	// insists is set if it is to be sent to a server that is taken for down.
	insists bool
	since   time.Duration
	done    func(error)
	request *request
}

// Post has an op run, whatever the backlog, and waits for nothing. done is told the outcome, on another goroutine. Close waits for that.
func (u *User) Post(target Target, op string, done func(error)) {
	u.post(&post{target: target, op: op, since: u.Now(), done: done})
}

func (u *User) post(p *post) {
	u.Hold()
	u.send(p)
}

func (u *User) send(p *post) {
	l, _ := u.batcher.routes.laneOf(p.target.Key)
	c := call{Terms: Terms{Stands: true}, user: u, target: &p.target, op: p.op, now: u.Now(), left: math.MaxInt64, post: p}
	if _, _, err := l.enqueue(context.Background(), &c); err != nil {
		go u.finish(p, err)
	}
}

func (u *User) finish(p *post, err error) {
	defer u.Release()
	if err == nil {
		u.noteAnswer()
	}
	p.done(err)
}

// awaitPosts is the caller of a batch's posts.
func (l *lane) awaitPosts(b *batch) {
	<-b.done
	for _, p := range b.posts {
		u, err := p.request.key.user, b.err
		if err == nil {
			_, err = p.request.take()
		} else {
			p.request.leave(true, false, false)
		}
		var pause time.Duration
		if err != nil {
			pause, err = l.pauseAfter(err, u.Now()-p.since, u.timeout)
		}
		if pause > 0 {
			time.AfterFunc(pause, func() { u.send(p) })
		} else {
			u.finish(p, err)
		}
	}
}
