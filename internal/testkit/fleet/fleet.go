//go:build unix

// Package fleet tests the adapter of a job engine with three worker processes, which are copies of the test's own program.
package fleet

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/program"
	"github.com/pawl/pawl/internal/testkit/redisserver"
)

const (
	// Workers is how many jobs each process is to run at once.
	Workers = 20
	// perSecond is each tenant's rate, and its burst.
	perSecond = 20
	processes = 3
	variable  = "PAWL_TEST_WORKER"
)

// Engine is an adapter with its engine. A job is a text, such as "acme/17".
type Engine struct {
	// Start runs the engine's server, and returns its address and the means to add jobs.
	Start func(t *testing.T) (address string, enqueue func(jobs []string))
	// NewGate makes the limit on Redis.
	NewGate func(address string, p pawl.Policy) pawl.Gate
	// StartWorkers has this process work on jobs from now on. It calls fail for anything that the engine counts as a failure or a second attempt.
	StartWorkers func(address string, checks func(job string) []pawl.Check, run, fail func(job string))
}

// Main is the TestMain of an adapter. In a worker process, it reports what happens until its input ends.
func (e Engine) Main(m *testing.M) {
	engine, limits, isWorker := strings.Cut(os.Getenv(variable), " ")
	if !isWorker {
		m.Run()
		return
	}
	reporter := func(event string) func(string) {
		return func(job string) { fmt.Println(event, job, time.Now().UnixNano()) }
	}
	gate := e.NewGate(limits, pawl.GCRA(pawl.PerSecond(perSecond), perSecond))
	e.StartWorkers(engine, func(job string) []pawl.Check {
		reporter("dequeued")(job)
		tenant, _, _ := strings.Cut(job, "/")
		return []pawl.Check{{Gate: gate, Key: tenant}}
	}, func(job string) {
		reporter("started")(job)
		time.Sleep(20 * time.Millisecond)
		reporter("ended")(job)
	}, reporter("failed"))
	_, _ = os.Stdin.Read(make([]byte, 1)) // It ends with the test.
}

// fleet is the workers of one test, and what they have reported.
type fleet struct {
	t       *testing.T
	limits  *redisserver.Server
	enqueue func([]string)
	workers []*exec.Cmd

	mu sync.Mutex
	// times has those of each event, by tenant. ended has the jobs.
	times map[[2]string][]time.Time
	ended map[string]bool
}

func (e Engine) start(t *testing.T, backlog int) *fleet {
	t.Parallel()
	f := &fleet{t: t, limits: redisserver.Start(t), times: map[[2]string][]time.Time{}, ended: map[string]bool{}}
	address, enqueue := e.Start(t)
	f.enqueue = enqueue
	f.add("busy", backlog)
	for range processes {
		worker := program.Self(t)
		worker.Env = append(os.Environ(), variable+"="+address+" "+f.limits.Addr)
		input, output := check.Must(worker.StdinPipe()), check.Must(worker.StdoutPipe())
		check.Must(0, worker.Start())
		t.Cleanup(func() { _, _ = input.Close(), worker.Wait() }) // It is killed.
		go f.listen(bufio.NewScanner(output))
		f.workers = append(f.workers, worker)
	}
	f.await("the first job", time.Minute, func() bool { return len(f.ended) > 0 })
	return f
}

func (f *fleet) listen(lines *bufio.Scanner) {
	for lines.Scan() {
		var event, job string
		var at int64
		if _, err := fmt.Sscan(lines.Text(), &event, &job, &at); err != nil {
			continue // It is the engine's log.
		}
		tenant, _, _ := strings.Cut(job, "/")
		f.mu.Lock()
		f.times[[2]string{event, tenant}] = append(f.times[[2]string{event, tenant}], time.Unix(0, at))
		if event == "ended" {
			f.ended[job] = true
		}
		f.mu.Unlock()
	}
}

func (f *fleet) add(tenant string, count int) {
	jobs := make([]string, count)
	for i := range jobs {
		jobs[i] = fmt.Sprint(tenant, "/", i)
	}
	f.enqueue(jobs)
}

func (f *fleet) await(what string, limit time.Duration, isDone func() bool) {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		f.mu.Lock()
		done, ended := isDone(), len(f.ended)
		f.mu.Unlock()
		if done {
			return
		}
		if time.Since(start) > limit {
			f.t.Fatalf("no sign of %s in %v; %d jobs have ended", what, limit, ended)
		}
	}
}

func (f *fleet) awaitAll(count int, limit time.Duration) {
	f.await("the last job", limit, func() bool { return len(f.ended) == count })
}

func (f *fleet) timesOf(event, tenant string) []time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(slices.Values(f.times[[2]string{event, tenant}]), time.Time.Compare)
}

// checkLimit allows a job half a second from its permit to its report.
func (f *fleet) checkLimit(starts []time.Time) {
	var drainedAt time.Time
	for _, at := range starts {
		if at.After(drainedAt) {
			drainedAt = at
		}
		drainedAt = drainedAt.Add(time.Second / perSecond)
		if over := drainedAt.Sub(at) - time.Second; over > time.Second/2 {
			f.t.Fatalf("the jobs are %v ahead of their limit", over)
		}
	}
}

// TestBacklog has a tenant with many jobs, and another with one. Its figures are checked only under PAWL_TEST_LONG, which needs an idle machine.
func (e Engine) TestBacklog(t *testing.T) {
	isLong, backlog := os.Getenv("PAWL_TEST_LONG") != "", 200
	if isLong {
		backlog = 10_000
	}
	f := e.start(t, backlog)
	time.Sleep(time.Second)
	f.add("other", 1)
	f.awaitAll(backlog+1, time.Minute+time.Duration(backlog)*2*time.Second/perSecond)
	starts, otherDequeues := f.timesOf("started", "busy"), f.timesOf("dequeued", "other")
	f.checkLimit(starts)
	check.Equal(t, "starts", len(starts), backlog)
	check.Equal(t, "failures", len(f.timesOf("failed", "busy")), 0)
	check.Equal(t, "dequeues of the other tenant's job", len(otherDequeues), 1)
	used := float64(backlog-perSecond) / perSecond / starts[backlog-1].Sub(starts[0]).Seconds()
	dequeues, delay := float64(len(f.timesOf("dequeued", "busy")))/float64(backlog), f.timesOf("started", "other")[0].Sub(otherDequeues[0])
	t.Logf("%.1f%% of the rate used, %.2f dequeues a job; the other tenant's began %v after its dequeue", 100*used, dequeues, delay)
	if isLong && (used < 0.95 || dequeues > 3 || delay > 2*time.Second) {
		t.Error("want 95%, 3 dequeues at most, and 2 s")
	}
}

// TestOutage kills the Redis that has the limits, and starts it again.
func (e Engine) TestOutage(t *testing.T) {
	const backlog = 150
	f := e.start(t, backlog)
	time.Sleep(time.Second)
	f.limits.Kill()
	killedAt := time.Now()
	time.Sleep(4 * time.Second)
	starts := f.timesOf("started", "busy")
	check.Equal(t, "jobs have waited", starts[len(starts)-1].Sub(killedAt) < 2*time.Second && len(starts) < backlog, true)
	f.limits.Run()
	f.awaitAll(backlog, 2*time.Minute)
	check.Equal(t, "starts", len(f.timesOf("started", "busy")), backlog)
	check.Equal(t, "failures", len(f.timesOf("failed", "busy")), 0)
}

// TestKill kills a worker. It runs only under PAWL_TEST_LONG, as an engine takes minutes to hand out that one's jobs again.
func (e Engine) TestKill(t *testing.T) {
	if os.Getenv("PAWL_TEST_LONG") == "" {
		t.Skip("set PAWL_TEST_LONG")
	}
	const backlog = 1000
	f := e.start(t, backlog)
	time.Sleep(5 * time.Second)
	check.Is(t, f.workers[0].Process.Kill(), nil)
	f.awaitAll(backlog, 5*time.Minute)
	f.checkLimit(f.timesOf("started", "busy"))
}
