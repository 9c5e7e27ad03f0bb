package fuzz

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// FuzzKeysOfAQueue pauses, resumes and cancels the keys of a queue under one shared limit, while their tasks run long and fail.
// No permit may go unused while a key could start a task, no such key may be passed over, and the limit must hold.
func FuzzKeysOfAQueue(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		policy := pawl.GCRA(pawl.Every(time.Duration(4+s.Scaled(16))*time.Millisecond), 1)
		limit := check.Must(pawl.New(policy))
		users := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.Unlimited())))
		gate := choice.OneOf[pawl.Gate](s, limit, check.Must(pawl.Join(pawl.Part{Gate: users}, pawl.Part{Gate: limit})), &remoteGate{limit: limit, named: true})
		c := executor.QueueConfig{Gate: gate, PerKey: int(s.Below(3)), Ordered: s.Below(2) == 0}
		heaviest := 1 + int(s.Below(3))
		c.Weight = func(key string) int { return max(map[string]int{"a": heaviest}[key], 1) }
		e := check.Must(executor.New(executor.Config{Tick: time.Microsecond, OnError: func(*executor.TaskError) {}}))
		m := &keyModels{t: t, queue: check.Must(e.NewQueue(c)), config: c, heaviest: heaviest, limit: limit, witness: check.Must(pawl.New(policy)), keys: map[string]*keyModel{}}
		for _, key := range fuzzKeys {
			m.keys[key] = new(keyModel)
		}
		for s.More() {
			m.step(s)
			m.pass(choice.OneOf(s, 0, 0, s.Scaled(64)))
		}
		for key := range m.keys {
			m.setPaused(key, false)
		}
		for m.queue.Stats().Pending > 0 && !t.Failed() {
			m.pass(10)
		}
		check.Is(t, e.Shutdown(t.Context()), nil)
	})
}

// keyModel is what the fuzzer knows of one key.
type keyModel struct {
	waiting, running int
	// retries has the time of each that is not yet due.
	retries []time.Time
	paused  bool
	// era counts the calls of Cancel, and passedOver the starts of other keys while this one could have had them.
	era, passedOver int
}

type keyModels struct {
	t              *testing.T
	queue          *executor.Queue
	config         executor.QueueConfig
	limit, witness *pawl.Limiter
	// heaviest is the weight of the key "a". The others have 1.
	heaviest int

	mu   sync.Mutex
	keys map[string]*keyModel
	// unused counts the milliseconds for which the limit has been full while a key could start a task.
	unused int
}

func (m *keyModels) couldStart(k *keyModel) bool {
	later := 0
	for _, due := range k.retries {
		if due.After(time.Now()) {
			later++
		}
	}
	return !k.paused && k.waiting > later && (m.config.PerKey == 0 || k.running < m.config.PerKey) && (!m.config.Ordered || k.running+later == 0)
}

func (m *keyModels) setPaused(key string, paused bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keys[key].paused, m.keys[key].passedOver = paused, 0
	if paused {
		m.queue.Pause(key)
	} else {
		m.queue.Resume(key)
	}
}

func (m *keyModels) step(s *script) {
	key := choice.OneOf(s, fuzzKeys...)
	verb := s.Below(10)
	if verb < 3 {
		m.setPaused(key, verb == 0)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	k := m.keys[key]
	if verb == 3 {
		check.Equal(m.t, "cancelled", m.queue.Cancel(key), k.waiting)
		*k = keyModel{running: k.running, paused: k.paused, era: k.era + 1}
		return
	}
	k.waiting++
	takes, wait, failures, era := time.Duration(s.Below(40))*time.Millisecond, time.Duration(s.Below(40))*time.Millisecond, s.Below(3), k.era
	check.Must(m.queue.Submit(func(context.Context) error {
		m.start(k)
		time.Sleep(takes)
		m.mu.Lock()
		defer m.mu.Unlock()
		k.running--
		if failures == 0 {
			return nil
		}
		failures--
		if k.era == era {
			k.waiting, k.retries = k.waiting+1, append(k.retries, time.Now().Add(wait))
		}
		return executor.RetryAfter(errTask, wait)
	}, executor.Key(key), executor.Retry(executor.Backoff{Attempts: 3})))
}

func (m *keyModels) start(k *keyModel) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.couldStart(k) || !m.witness.Allow() {
		m.t.Errorf("%+v started a task out of turn or over the limit, under %+v", *k, m.config)
	}
	k.waiting, k.running, k.passedOver = k.waiting-1, k.running+1, 0
	most := len(m.keys) * m.heaviest
	for _, other := range m.keys {
		if other != k && m.couldStart(other) {
			other.passedOver++
			check.Equal(m.t, "a key has its turn in time", other.passedOver <= most, true)
		}
	}
}

func (m *keyModels) pass(milliseconds int64) {
	synctest.Wait()
	for range milliseconds {
		time.Sleep(time.Millisecond)
		synctest.Wait()
		m.mu.Lock()
		wanted := false
		for _, k := range m.keys {
			wanted = wanted || m.couldStart(k)
		}
		m.unused++
		if !wanted || m.limit.Peek().ResetAfter > 0 {
			m.unused = 0
		}
		check.Equal(m.t, "no permit goes unused", m.unused <= 1, true)
		m.mu.Unlock()
	}
}
