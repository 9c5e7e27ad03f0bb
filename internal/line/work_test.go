package line_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// crowdVariable tells a child process how many wait in each crowd.
const crowdVariable = "PAWL_TEST_CROWD"

// crowds are scenes in which many wait at once.
var crowds = map[string]func(s *scene, size int){
	"goroutines_on_a_joint": func(s *scene, size int) { crowdOnAJoint(s, size, 2, s.waitOnce) },
	"three_shared_limits":   func(s *scene, size int) { crowdOnAJoint(s, size, 3, s.waitOnce) },
	"tasks_on_a_joint": func(s *scene, size int) {
		var q *executor.Queue
		crowdOnAJoint(s, size, 2, func(r pawl.Request) {
			if q == nil {
				q = s.queue(executor.QueueConfig{})
			}
			s.submit(q, r.Key, r.Cost, 0, executor.Key(r.Key))
		})
	},
	"hung_gate_fails":   func(s *scene, size int) { crowdOnAHungGate(s, size, errors.New("down")) },
	"hung_gate_refuses": func(s *scene, size int) { crowdOnAHungGate(s, size, nil) },
	"admits_on_a_hung_gate": func(s *scene, size int) {
		s.gate = &own{decide: func(ctx context.Context, _ pawl.Request) (pawl.Decision, error) {
			if s.elapsed() > 0 {
				<-ctx.Done()
			}
			return pawl.Decision{RetryAfter: time.Second}, ctx.Err()
		}}
		for i := range size {
			s.running.Go(func() {
				r := pawl.Request{Key: strconv.Itoa(i), MaxWait: 1100 * ms}
				check.Equal(s, "admitted", check.Must(pawl.Admit(s.ctx, s.gate, r)).Allowed, false)
			})
		}
		s.running.Wait()
	},
}

func (s *scene) waitOnce(r pawl.Request) {
	s.running.Go(func() { check.Is(s, s.waitOn(s.ctx, s.gate, r.Key, r), nil) })
}

// crowdOnAJoint has one request for each user. The shared limits are equally tight, so they hold the front up by turns.
func crowdOnAJoint(s *scene, users, sharedLimits int, offer func(pawl.Request)) {
	shared := []pawl.Part{
		{Gate: limiter("100/s burst 5"), Cost: 1},
		{Gate: limiter("5000/s burst 250")},
		{Gate: limiter("fixed-window 1100/200ms")},
	}[:sharedLimits]
	s.gate = check.Must(pawl.Join(append(shared, pawl.Part{Gate: pawl.KeyedGate(table("1000/s"))})...))
	random := rand.New(rand.NewPCG(1, 2))
	for i := range users {
		offer(pawl.Request{Key: strconv.Itoa(i), Cost: 1 + random.Int64N(99)})
		s.sleep(0)
	}
	s.sleep(time.Duration(users) * 11 * ms)
	s.mu.Lock()
	defer s.mu.Unlock()
	check.Equal(s, "served at nine tenths of the limits", len(s.uses), users)
	for _, u := range s.uses {
		turn := time.Duration(check.Must(strconv.Atoi(u.who)))
		between(s, "the time of user "+u.who, u.at, turn*10*ms-time.Second, turn*11*ms+time.Second)
	}
}

// crowdOnAHungGate has the line ask for callers of many costs, until each has a question out. The gate then answers
// those in no order, with the error or else a refusal, and admits from then on.
func crowdOnAHungGate(s *scene, callers int, err error) {
	recovery := time.Duration(callers) * time.Second
	var hung atomic.Int64
	s.gate = &own{decide: func(_ context.Context, r pawl.Request) (pawl.Decision, error) {
		switch at := s.elapsed(); {
		case at == 0:
			return pawl.Decision{RetryAfter: ms}, nil
		case at < recovery:
			hung.Add(1)
			time.Sleep(recovery - at + time.Duration(r.Cost*7919%int64(callers)))
			return pawl.Decision{RetryAfter: time.Second}, err
		}
		return pawl.Decision{Allowed: true}, nil
	}}
	for i := range int64(callers) {
		s.running.Go(func() { check.Is(s, s.wait(s.ctx, "", 1+i), err) })
		s.sleep(0)
	}
	s.running.Wait()
	check.Equal(s, "questions that hung", hung.Load(), int64(callers))
}

func TestCrowdIsServed(t *testing.T) {
	size, err := strconv.Atoi(os.Getenv(crowdVariable))
	if err != nil {
		size = 300
	}
	for name, crowd := range crowds {
		t.Run(name, func(t *testing.T) { play(t, func(s *scene) { crowd(s, size) }) })
	}
}

// A step is a block of this package's code that runs, as counted by a copy of the tests that is built for coverage.
func TestStepsOfAWaiterDoNotGrowWithTheCrowd(t *testing.T) {
	check.NeedsFullSize(t)
	binary, profile := filepath.Join(t.TempDir(), "counting.exe"), filepath.Join(t.TempDir(), "profile")
	run := func(command *exec.Cmd) {
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", command, err, output)
		}
	}
	run(exec.CommandContext(t.Context(), "go", "test", "-c", "-covermode=atomic", "-o", binary))
	stepsEach := func(crowd string, size int) (steps int) {
		// A test that runs under an emulator must start its copies under that too.
		words := append(strings.Fields(os.Getenv("PAWL_TEST_EXEC")),
			binary, "-test.run=^TestCrowdIsServed$/^"+crowd+"$", "-test.coverprofile="+profile)
		child := exec.CommandContext(t.Context(), words[0], words[1:]...)
		child.Env = append(os.Environ(), crowdVariable+"="+strconv.Itoa(size))
		run(child)
		_, blocks, _ := strings.Cut(string(check.Must(os.ReadFile(profile))), "\n")
		for block := range strings.Lines(blocks) {
			steps += check.Must(strconv.Atoi(strings.Fields(block)[2]))
		}
		return steps / size
	}
	for crowd := range crowds {
		few, many := stepsEach(crowd, 250), stepsEach(crowd, 2000)
		t.Logf("%s: %d steps each for 250, and %d for 2,000", crowd, few, many)
		// A heap's steps grow with the logarithm.
		between(t, crowd+": steps each", many, 1, min(few*5/4, 2000))
	}
}
