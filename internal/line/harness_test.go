package line_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

const (
	ms  = time.Millisecond
	key = "k"
)

func policy(text string) pawl.Policy { return check.Must(pawl.ParsePolicy(text)) }

func limiter(text string) *pawl.Limiter { return check.Must(pawl.New(policy(text))) }

func table(text string) *pawl.Keyed[string] { return check.Must(pawl.NewKeyed[string](policy(text))) }

func join(gates ...pawl.Gate) *pawl.Joint {
	var parts []pawl.Part
	for _, g := range gates {
		parts = append(parts, pawl.Part{Gate: g})
	}
	return check.Must(pawl.Join(parts...))
}

// own is a gate of a user's: it has only Decide. It counts its questions, and is a round trip away.
type own struct {
	decide    func(context.Context, pawl.Request) (pawl.Decision, error)
	roundTrip time.Duration
	asked     atomic.Int64
}

func (g *own) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	g.asked.Add(1)
	time.Sleep(g.roundTrip / 2)
	defer time.Sleep(g.roundTrip / 2)
	return g.decide(ctx, r)
}

func hidden(g pawl.Gate) *own { return &own{decide: g.Decide} }

// anonymous neither books nor lets the gate inside name its limit.
func anonymous(g pawl.Gate) *own {
	return &own{decide: func(_ context.Context, r pawl.Request) (pawl.Decision, error) {
		return g.Decide(context.Background(), pawl.Request{Key: r.Key, Cost: r.Cost})
	}}
}

// withPolicy is an own gate that tells its policy, as one on Redis does.
type withPolicy struct {
	*own
	policy func() pawl.Policy
}

func (g *withPolicy) Policy() pawl.Policy { return g.policy() }

// controls are the verbs of a limiter, or of one key.
type controls interface {
	SetPolicy(pawl.Policy) error
	PauseUntil(time.Time)
	Resume()
	Refund(int64)
	Take(int64) pawl.Decision
}

type keyControls struct{ *pawl.Keyed[string] }

func (k keyControls) PauseUntil(t time.Time)     { k.Keyed.PauseUntil(key, t) }
func (k keyControls) Resume()                    { k.Keyed.Resume(key) }
func (k keyControls) Refund(n int64)             { k.Keyed.Refund(key, n) }
func (k keyControls) Take(n int64) pawl.Decision { return k.Keyed.Take(key, n) }

// kind is one way to put a policy behind a gate, for the key "k".
type kind struct {
	name string
	// local is set if changes reach those who wait, and counts if a wait is known to be hopeless by those ahead.
	local, counts bool
	// make returns nil if the gate cannot have the policy.
	make func(policy string) (pawl.Gate, controls)
}

const wide = "1000000/s"

func onLimiter(wrap func(*pawl.Limiter) pawl.Gate) func(string) (pawl.Gate, controls) {
	return func(text string) (pawl.Gate, controls) {
		l := limiter(text)
		return wrap(l), l
	}
}

func onKey(wrap func(pawl.Gate) pawl.Gate) func(string) (pawl.Gate, controls) {
	return func(text string) (pawl.Gate, controls) {
		k := table(text)
		return wrap(pawl.KeyedGate(k)), keyControls{k}
	}
}

func onQuota(config func(pawl.Policy) quota.Config) func(string) (pawl.Gate, controls) {
	return func(text string) (pawl.Gate, controls) {
		q, err := quota.New(config(policy(text)))
		if err != nil {
			return nil, nil
		}
		return q, nil
	}
}

var idleHooks = pawl.Hooks{
	Key:     func(key string) string { return key },
	Observe: func(context.Context, pawl.Request, pawl.Decision, error) {},
}

var kinds = []kind{
	{"limiter", true, true, onLimiter(func(l *pawl.Limiter) pawl.Gate { return l })},
	{"key", true, true, onKey(func(g pawl.Gate) pawl.Gate { return g })},
	{"wrapped", true, true, onKey(func(g pawl.Gate) pawl.Gate { return pawl.Wrap(g, idleHooks) })},
	{"joint by its key", true, true, onKey(func(g pawl.Gate) pawl.Gate { return join(g, limiter(wide)) })},
	{"joint by its shared part", true, true, onLimiter(func(l *pawl.Limiter) pawl.Gate { return join(pawl.KeyedGate(table(wide)), l) })},
	{"quota by its allowance", false, false, onQuota(func(p pawl.Policy) quota.Config {
		return quota.Config{Tiers: []quota.Tier{{Name: "all", Allowance: p}}}
	})},
	{"quota by its shared capacity", false, false, onQuota(func(p pawl.Policy) quota.Config {
		return quota.Config{Shared: p, Tiers: []quota.Tier{{Name: "all", Allowance: pawl.Unlimited()}}}
	})},
	{"hidden", false, false, onLimiter(func(l *pawl.Limiter) pawl.Gate { return hidden(l) })},
	{"anonymous", false, false, onLimiter(func(l *pawl.Limiter) pawl.Gate { return anonymous(l) })},
	{"with a policy", false, true, onKey(func(g pawl.Gate) pawl.Gate {
		return &withPolicy{hidden(g), func() pawl.Policy { p, _ := pawl.PolicyOf(g); return p }}
	})},
}

func anyKind(kind) bool     { return true }
func isLocal(k kind) bool   { return k.local }
func canCount(k kind) bool  { return k.counts }
func canChange(k kind) bool { return k.local || k.name[:5] != "quota" }

// scene is a gate in a synctest bubble, and a record of the permits that were used.
type scene struct {
	*testing.T
	kind
	policy   string
	gate     pawl.Gate
	controls controls
	start    time.Time
	// ctx ends with the scene, which then waits for its goroutines and its executors.
	ctx       context.Context
	running   sync.WaitGroup
	executors []*executor.Executor

	mu   sync.Mutex
	uses []use
}

type use struct {
	who  string
	cost int64
	at   time.Duration
}

// play runs a test in a bubble.
func play(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		s := &scene{T: t, start: time.Now(), ctx: ctx}
		defer func() {
			stop()
			s.running.Wait()
			for _, e := range s.executors {
				check.Must(e.Stop(context.Background()))
			}
		}()
		test(s)
	})
}

// eachGate plays a test for each policy on each of the chosen kinds of gate.
func eachGate(t *testing.T, chosen func(kind) bool, policies []string, test func(*scene)) {
	for _, k := range kinds {
		for _, text := range policies {
			if gate, _ := k.make(text); gate == nil || !chosen(k) {
				continue
			}
			t.Run(k.name+"/"+text, func(t *testing.T) {
				t.Parallel()
				play(t, func(s *scene) {
					s.kind, s.policy = k, text
					s.gate, s.controls = k.make(text)
					test(s)
				})
			})
		}
	}
}

func (s *scene) elapsed() time.Duration { return time.Since(s.start) }

func (s *scene) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (s *scene) used(who string, cost int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uses = append(s.uses, use{who, cost, s.elapsed()})
}

// tokens returns those that have been used, by anyone if no name is given.
func (s *scene) tokens(who ...string) (total int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range s.uses {
		if len(who) == 0 || slices.Contains(who, u.who) {
			total += u.cost
		}
	}
	return total
}

// times returns when somebody's permits were used.
func (s *scene) times(who string) (times []time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, u := range s.uses {
		if u.who == who {
			times = append(times, u.at)
		}
	}
	return times
}

func (s *scene) waitOn(ctx context.Context, g pawl.Gate, who string, r pawl.Request) error {
	err := pawl.Wait(ctx, g, r)
	if err == nil {
		s.used(who, max(r.Cost, 1))
	}
	return err
}

func (s *scene) wait(ctx context.Context, who string, cost int64) error {
	return s.waitOn(ctx, s.gate, who, pawl.Request{Key: key, Cost: cost})
}

// enter has a goroutine wait once, and returns when it stands in line.
func (s *scene) enter(ctx context.Context, who string, cost int64) {
	s.running.Go(func() { _ = s.wait(ctx, who, cost) })
	synctest.Wait()
}

// loop has a goroutine wait again and again.
func (s *scene) loop(g pawl.Gate, who string, r pawl.Request) {
	s.running.Go(func() {
		for s.waitOn(s.ctx, g, who, r) == nil {
			continue
		}
	})
}

// drain takes all that the gate has for the key.
func (s *scene) drain() {
	for check.Must(s.gate.Decide(s.ctx, pawl.Request{Key: key})).Allowed {
		continue
	}
}

func (s *scene) executor(c executor.Config) *executor.Executor {
	if c.OnError == nil {
		c.OnError = func(*executor.TaskError) {}
	}
	e := check.Must(executor.New(c))
	s.executors = append(s.executors, e)
	return e
}

// queue returns a queue on an executor of its own, by default on the scene's gate.
func (s *scene) queue(c executor.QueueConfig) *executor.Queue {
	if c.Gate == nil {
		c.Gate = s.gate
	}
	return check.Must(s.executor(executor.Config{}).NewQueue(c))
}

// submit queues a task for the key "k", unless an option says otherwise.
func (s *scene) submit(q *executor.Queue, who string, cost int64, takes time.Duration, opts ...executor.Option) executor.Handle {
	return check.Must(q.Submit(func(context.Context) error {
		s.used(who, cost)
		time.Sleep(takes)
		return nil
	}, append([]executor.Option{executor.Key(key), executor.Cost(cost)}, opts...)...))
}

// possible returns the tokens that a greedy caller gets from a policy, from the start until now.
func (s *scene) possible() (tokens int64) {
	l, at, span := limiter(s.policy), time.Now(), s.elapsed()
	// A new limiter starts now, and its windows are aligned as the scene's are only after whole seconds.
	at = at.Add(time.Second - span%time.Second)
	for end := at.Add(span); !at.After(end); {
		d := l.TakeAt(at, 1)
		at = at.Add(d.RetryAfter)
		if d.Allowed {
			tokens++
		}
	}
	return tokens
}

// keptTheLimit checks that each use can have had a permit at most so long before it.
func (s *scene) keptTheLimit(late time.Duration) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	l, epoch := limiter(s.policy), time.Now().Add(time.Hour-s.elapsed()%time.Hour)
	for i, u := range s.uses {
		at := max(u.at-late, 0)
		if d := l.TakeAt(epoch.Add(at), u.cost); !d.Allowed && (at+d.RetryAfter > u.at+2 || !l.TakeAt(epoch.Add(at+d.RetryAfter), u.cost).Allowed) {
			s.Fatalf("use %d, %+v, is %v early", i, u, at+d.RetryAfter-u.at)
		}
	}
}

// usedAtLeast checks the tokens used against a share of the possible.
func (s *scene) usedAtLeast(percent int64) {
	s.Helper()
	if got, possible := s.tokens(), s.possible(); 100*got < percent*possible {
		s.Errorf("%d of %d tokens were used, want %d%%", got, possible, percent)
	}
}

func between[N ~int | ~int64](t testing.TB, what string, got, least, most N) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}
