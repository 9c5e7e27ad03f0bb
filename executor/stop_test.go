package executor_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// stop describes each task that is handed back as tag/attempts, with the time that it is due and whether it is running.
func (r *rig) stop(ctx context.Context, want error) string {
	r.t.Helper()
	left, err := r.Stop(ctx)
	check.Is(r.t, err, want)
	var words []string
	for _, u := range left {
		word := fmt.Sprint(u.Tag, "/", u.Attempts)
		if !u.Due.IsZero() {
			word += "@" + u.Due.Sub(r.start).String()
		}
		if u.Running {
			word += "!"
		}
		words = append(words, word)
	}
	r.handedBack += len(left)
	return strings.Join(words, " ")
}

func TestStopHandsBackWhatHasNotRunInOrder(t *testing.T) {
	bubble(t, executor.Config{Workers: 2}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true, Gate: perKey("100/s burst 1")})
		check.Must(q.Submit(r.failing("a0", after(time.Hour)), executor.Key("a"), executor.Tag("a0"), thrice))
		check.Must(r.After(time.Minute, nothing, executor.Tag("later")))
		check.Must(r.Every(time.Minute, nothing))
		r.sleep(ms)
		failing := check.Must(q.Submit(func(context.Context) error { time.Sleep(9 * ms); return after(ms) }, executor.Key("b"), executor.Tag("b0"), thrice))
		r.submit(q, 5*ms, "c0")
		r.sleep(ms)
		q.Pause("d")
		r.submit(q, 0, "d0", "c1", "b1", "a1", "e0")
		check.Must(r.Submit(nothing, executor.Tag("backlog")))
		check.Must(r.Submit(nothing))
		check.Equal(t, "left", r.stop(t.Context(), nil), "<nil>/0 a0/1@1h0m0s later/0@1m0s b0/1@11ms d0/0 c1/0 b1/0 a1/0 e0/0 backlog/0")
		check.Equal(t, "it waited for the running", r.elapsed(), 10*ms)
		check.Is(t, failing.Wait(t.Context()), executor.ErrClosed, "boom")
		check.Is(t, check.Error(q.Submit(nothing)), executor.ErrClosed)
		check.Equal(t, "reports", len(r.reports), 0)
		check.Equal(t, "left for a second call", r.stop(t.Context(), nil), "")
	})
}

func TestStopThatRunsOutOfTimeHandsBackTheRunningToo(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true})
		hung := check.Must(q.Submit(func(ctx context.Context) error { <-ctx.Done(); time.Sleep(ms); return ctx.Err() }, executor.Key("a"), executor.Tag("a0")))
		r.submit(q, 0, "a1")
		r.sleep(ms)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		check.Equal(t, "left", r.stop(ctx, context.DeadlineExceeded), "a0/1! a1/0")
		check.Equal(t, "left for a second call", r.stop(ctx, context.DeadlineExceeded), "")
		check.Is(t, hung.Wait(t.Context()), executor.ErrClosed)
		check.Equal(t, "reports", len(r.reports), 0)
	})
}

func TestStopDoesNotHandBackARunningTaskThatWasCancelled(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		hung := check.Must(r.Submit(r.task("hung", time.Minute), executor.Tag("hung"), thrice))
		plain, q := check.Must(r.Submit(r.task("plain", time.Minute))), r.queue(executor.QueueConfig{})
		check.Must(q.Submit(r.task("queued", time.Minute)))
		r.sleep(ms)
		hung.Cancel()
		plain.Cancel()
		q.Cancel("")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		check.Equal(t, "left", r.stop(ctx, context.DeadlineExceeded), "")
	})
}

func TestStopKeepsTheOrderAcrossQueues(t *testing.T) {
	bubble(t, executor.Config{Workers: 1}, func(t *testing.T, r *rig) {
		check.Must(r.Submit(r.task("busy", 9*ms)))
		r.sleep(ms)
		queues := []*executor.Queue{r.queue(executor.QueueConfig{Ordered: true}), r.queue(executor.QueueConfig{PerKey: 2}), r.queue(executor.QueueConfig{})}
		var want []string
		for i := range 60 {
			check.Must(queues[i%3].Submit(nothing, executor.Key(strconv.Itoa(i%7)), executor.Tag(i)))
			want = append(want, fmt.Sprint(i, "/0"))
		}
		check.Equal(t, "left", r.stop(t.Context(), nil), strings.Join(want, " "))
	})
}

// endpoints is many receivers of webhooks. Each is healthy, fails two attempts in three, or hangs until its Timeout at the first attempt of each job.
type endpoints struct {
	t  *testing.T
	mu sync.Mutex
	// delivered counts each endpoint's jobs, and attempts its calls. latest is the time of its latest call.
	delivered, attempts []int
	latest              []time.Time
}

type delivery struct{ endpoint, job int }

func isHealthy(endpoint int) bool { return endpoint%50 > 1 }

// interval is an endpoint's own rate.
func interval(endpoint int) time.Duration { return time.Duration(1+endpoint%3) * time.Second }

// call is given the start of the process, and the job that each endpoint was to get first then.
func (s *endpoints) call(ctx context.Context, d delivery, start time.Time, first []int) error {
	s.mu.Lock()
	s.attempts[d.endpoint]++
	attempts, next, gap := s.attempts[d.endpoint], s.delivered[d.endpoint], time.Since(s.latest[d.endpoint])
	s.latest[d.endpoint] = time.Now()
	s.mu.Unlock()
	if d.job != next || gap < interval(d.endpoint) || isHealthy(d.endpoint) && time.Since(start) > time.Duration(d.job-first[d.endpoint])*interval(d.endpoint)+200*ms {
		s.t.Errorf("%+v came when %d was next, %v after the last, at %v", d, next, gap, time.Since(start))
	}
	switch {
	case d.endpoint%50 == 0 && attempts%2 == 1:
		<-ctx.Done()
		return ctx.Err()
	case d.endpoint%50 == 1 && attempts%3 != 0:
		return errBoom
	}
	time.Sleep(5 * ms)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delivered[d.endpoint]++
	return nil
}

func TestEveryWebhookIsDeliveredOnceAndInOrderThroughARestart(t *testing.T) {
	const jobs = 3
	count := check.Size(50_000)
	synctest.Test(t, func(t *testing.T) {
		s := &endpoints{t: t, delivered: make([]int, count), attempts: make([]int, count), latest: make([]time.Time, count)}
		var saved []executor.Unfinished
		for job := range jobs {
			for endpoint := range count {
				saved = append(saved, executor.Unfinished{Key: strconv.Itoa(endpoint), Tag: delivery{endpoint, job}})
			}
		}
		for _, lifetime := range []time.Duration{2500 * ms, time.Hour} {
			limits := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.Unlimited())))
			ownRate := check.Must(pawl.WithPolicyByKey(limits, func(key string) pawl.Policy {
				return pawl.GCRA(pawl.Every(interval(check.Must(strconv.Atoi(key)))), 1)
			}))
			e := check.Must(executor.New(executor.Config{OnError: func(err *executor.TaskError) { t.Error(err) }}))
			q := check.Must(e.NewQueue(executor.QueueConfig{Ordered: true, Gate: ownRate}))
			start, first := time.Now(), slices.Clone(s.delivered)
			clear(s.latest) // The limits were in memory.
			for _, u := range saved {
				check.Must(q.Submit(func(ctx context.Context) error { return s.call(ctx, u.Tag.(delivery), start, first) },
					executor.Key(u.Key), executor.Tag(u.Tag), executor.Timeout(30*time.Second), executor.Retry(executor.Backoff{Attempts: 5 - u.Attempts})))
			}
			time.Sleep(lifetime)
			saved = check.Must(e.Stop(t.Context()))
			check.Equal(t, "some are left", len(saved) > count/3, lifetime < time.Hour)
		}
		for endpoint, delivered := range s.delivered {
			if delivered != jobs {
				t.Fatalf("endpoint %d got %d jobs", endpoint, delivered)
			}
		}
	})
}

func TestStopHandsBackDelayedTasksInTheOrderInWhichTheyWouldRun(t *testing.T) {
	bubble(t, executor.Config{}, func(t *testing.T, r *rig) {
		q := r.queue(executor.QueueConfig{Ordered: true})
		q.Pause("a")
		for _, due := range []time.Duration{5, 4, 2, 1} {
			check.Must(q.At(r.start.Add(due*ms), nothing, executor.Key("a"), executor.Tag(int(due))))
		}
		r.sleep(3 * ms)
		check.Must(q.Submit(nothing, executor.Key("a"), executor.Tag(3)))
		var order []int
		for _, task := range check.Must(r.Stop(t.Context())) {
			order = append(order, task.Tag.(int))
			r.handedBack++
		}
		check.Same(t, "order", order, 1, 2, 3, 4, 5)
	})
}
