package rules

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
)

const watchInterval = time.Second

// Options says where a [Set] keeps its state. With the zero Options, that is in this process.
// A maker is called once for each name. The Set never closes what it returns.
type Options struct {
	// NewGate makes the gate of a limit. It must be one that [pawl.WithPolicy] takes, such as a limiter on Redis.
	NewGate func(name string, p pawl.Policy) (pawl.Gate, error)
	// NewInFlight makes that of a limit on work in flight, such as leases on Redis. It must heed a request's Limit.
	NewInFlight func(name string, limit int) (inflight.Gate, error)
}

// Set applies some rules, which can change while it does. Make one with [New] or [Load]. It is a [pawl.Judge], and needs no closing.
type Set struct {
	options Options
	book    atomic.Pointer[book]
	// mu makes reloads take turns.
	mu sync.Mutex
}

// state is what a limit keeps from one book to the next, for as long as its name stays.
type state struct {
	// One of the two is set. The gate keeps the policy that it was made with, so that a request is judged by one book alone.
	gate   pawl.Gate
	places inflight.Gate
	counts [outcomes]atomic.Int64
}

// The places of state.counts.
const (
	allowed = iota
	refused
	shadowRefused
	failed
	outcomes
)

// New returns a Set with nothing in use. Its error is a maker's, or wraps [pawl.ErrInvalid].
func New(c Config, o Options) (*Set, error) {
	s := &Set{options: o}
	s.book.Store(new(book))
	if err := s.Reload(c); err != nil {
		return nil, err
	}
	return s, nil
}

// Load is [ReadFile] and [New].
func Load(path string, o Options) (*Set, error) {
	c, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	s, err := New(c, o)
	return s, inFile(path, err)
}

func (s *Set) current() *book {
	b := s.book.Load()
	if b == nil {
		panic("rules: the zero Set is not usable: make one with rules.New")
	}
	return b
}

// Reload replaces all the rules or, if it returns an error, none. A limit whose name stays keeps its counts, and each of its keys its use,
// as in [pawl.WithPolicy]. One whose name goes is forgotten, but for what its gate keeps elsewhere.
func (s *Set) Reload(c Config) error {
	next, err := compile(&c)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier := map[string]*limit{}
	for _, l := range s.current().limits {
		earlier[l.name] = l
	}
	for i, l := range next.limits {
		if was := earlier[l.name]; was != nil && was.isCap() == l.isCap() {
			l.state = was.state
		}
		if err := s.bind(l); err != nil {
			return fmt.Errorf("%s: %w", c.Limits[i].at("policy", c.Limits[i].title()), err)
		}
	}
	s.book.Store(next)
	return nil
}

// bind gives a limit its gates. It changes none that is in use.
func (s *Set) bind(l *limit) (err error) {
	if l.state == nil {
		l.state, err = s.newState(l)
	}
	for i := 0; i < len(l.terms) && err == nil && !l.isCap(); i++ {
		own, _ := pawl.PolicyOf(l.state.gate)
		switch t := &l.terms[i]; t.policy {
		case pawl.Unlimited():
		case own:
			t.gate = l.state.gate
		default:
			t.gate, err = pawl.WithPolicy(l.state.gate, t.policy)
		}
	}
	return err
}

func (s *Set) newState(l *limit) (made *state, err error) {
	made = new(state)
	switch own := &l.terms[0]; {
	case l.isCap() && s.options.NewInFlight != nil:
		made.places, err = s.options.NewInFlight(l.name, own.places)
	case l.isCap():
		made.places, err = inflight.NewKeyed(inflight.Config{Limit: own.places})
	case s.options.NewGate != nil:
		made.gate, err = s.options.NewGate(l.name, own.policy)
		if err == nil {
			_, err = pawl.WithPolicy(made.gate, pawl.Policy{}) // A later reload must not find that it cannot.
		}
	default:
		var keys *pawl.Keyed[string]
		keys, err = pawl.NewKeyed[string](own.policy)
		made.gate = pawl.KeyedGate(keys)
	}
	if err == nil && made.gate == nil && made.places == nil {
		err = fmt.Errorf("%w gate: its maker has returned nil", pawl.ErrInvalid)
	}
	return made, err
}

// Watch reloads the rules from a file whenever that has changed, until ctx ends. It looks each second, and takes what it has seen twice,
// as a file may be half written. report is told of the first reading and of each change, with nil or the error that has left the old rules in force.
// If it is nil, they go to log/slog.
func (s *Set) Watch(ctx context.Context, path string, report func(error)) {
	s.current()
	if report == nil {
		report = func(err error) { logReload(ctx, path, err) }
	}
	type sight struct {
		data    []byte
		failure string
	}
	same := func(a, b *sight) bool { return b != nil && bytes.Equal(a.data, b.data) && a.failure == b.failure }
	var last, taken *sight
	for ticks := time.Tick(watchInterval); ; {
		data, err := readFile(path)
		now := &sight{data, fmt.Sprint(err)}
		if same(now, last) && !same(now, taken) {
			if err == nil {
				err = inFile(path, s.reloadFrom(data))
			}
			taken = now
			report(err)
		}
		last = now
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Set) reloadFrom(data []byte) error {
	c, err := Parse(data)
	if err != nil {
		return err
	}
	return s.Reload(c)
}

func logReload(ctx context.Context, path string, err error) {
	if err != nil {
		slog.ErrorContext(ctx, "rules: the old rules stay in force", "error", err)
	} else {
		slog.InfoContext(ctx, "rules: loaded", "path", path)
	}
}

// Attributes returns the names of those that the rules use, in order.
func (c Config) Attributes() []string {
	b, err := compile(&c)
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(b.attributes))
}

// EachCount calls f with the counts of each limit, in the order of the rules. The outcomes are:
//
//   - "allowed": it has admitted a request, and so have all the others that are enforced.
//   - "refused": it is the limit that has refused one.
//   - "shadow_refused": it would have, as a shadow.
//   - "error": a request that it applies to has got no answer.
func (s *Set) EachCount(f func(limit, outcome string, count int64)) {
	for _, l := range s.current().limits {
		for i, outcome := range [outcomes]string{"allowed", "refused", "shadow_refused", "error"} {
			f(l.name, outcome, l.state.counts[i].Load())
		}
	}
}
