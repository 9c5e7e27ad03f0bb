package rules

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/pipeline"
)

const watchInterval = time.Second

// Options says where a [Set] keeps its state. With the zero Options, that is in this process.
//
// A maker is called with the name of each limit, and with a longer one for each route that an [Override] counts apart,
// such as `api when path="/login"`. It is called once for as long as a name stays in the rules.
// Only [Set.Close] closes what it returns.
type Options struct {
	// NewGate makes the gate of a limit. It must be one that [pawl.WithPolicy] takes, such as a limiter on Redis.
	NewGate func(name string, p pawl.Policy) (pawl.Gate, error)
	// NewInFlight makes that of a limit on work in flight, such as leases on Redis. It must heed a request's Limit.
	NewInFlight func(name string, limit int) (inflight.Gate, error)
}

// Set applies some rules, which can change while it does. Make one with [New] or [Load].
type Set struct {
	options Options
	book    atomic.Pointer[book]
	// mu makes reloads take turns, and guards the rest.
	mu sync.Mutex
	// Once isMounted is set, given has the attributes that requests can have besides the usual ones.
	given     []string
	isMounted bool
	// closers has what Close must close, and when that was last known to be in force. It is nil once the Set is closed.
	closers map[*store]time.Time
}

// store is what a maker has returned. One of the two is set.
type store struct {
	// gate keeps the policy that it was made with, so that a request is judged by one book alone.
	gate     pawl.Gate
	inFlight inflight.Gate
}

// New returns a Set with nothing in use. Its error is a maker's, or wraps [pawl.ErrInvalid].
func New(c Config, o Options) (*Set, error) {
	s := &Set{options: o, closers: map[*store]time.Time{}}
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

// Reload replaces all the rules or, if it returns an error, none. A limit whose name stays keeps its counts, and each
// of its keys its use: a new policy is a new plan, as in [pawl.WithPolicy]. So does an [Override] that counts apart,
// for as long as its route stays. What goes from the rules is forgotten, but for what its gate keeps elsewhere.
func (s *Set) Reload(c Config) error {
	next, err := compile(&c)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closers == nil {
		s.current() // The zero Set has no closers either, and panics here.
		return errClosed
	}
	s.forgetRetired()
	if s.isMounted {
		if err := next.needsOnly(s.given); err != nil {
			return err
		}
	}
	earlier := map[string]*limit{}
	for _, l := range s.current().limits {
		earlier[l.name] = l
	}
	for i, l := range next.limits {
		was := earlier[l.name]
		if was == nil || was.isCap() != l.isCap() {
			was = &limit{counts: new(pipeline.Counts)}
		}
		if err := s.bind(l, was); err != nil {
			return fmt.Errorf("%s: %w", c.Limits[i].at("policy", c.Limits[i].title()), err)
		}
	}
	s.book.Store(next)
	return nil
}

// Mount serves the adapters: see [pipeline.Rules].
func (s *Set) Mount(attributes ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	given := slices.DeleteFunc(slices.Clone(attributes), func(name string) bool { return s.isMounted && !slices.Contains(s.given, name) })
	if err := s.current().needsOnly(given); err != nil {
		return err
	}
	s.given, s.isMounted = given, true
	return nil
}

// needsOnly fails if the rules have an attribute that is neither usual nor given. All requests would have the same, empty value for it.
func (b *book) needsOnly(given []string) error {
	for _, name := range slices.Sorted(maps.Keys(b.attributes)) {
		if a := b.attributes[name]; !a.isUsual() && !slices.Contains(given, name) {
			known := append([]string{"client", networkName, "method", "path", "host", "header.NAME", "query.NAME"}, given...)
			return faultf("%s: nothing gives the attribute %.40q, want one of %s, or it named in the server's option Attributes",
				a.firstUse, name, strings.Join(known, ", "))
		}
	}
	return nil
}

// bind gives a limit its gates: those that it had as was, and new ones for the rest. It changes none that is in use.
func (s *Set) bind(l, was *limit) (err error) {
	l.counts, l.stores = was.counts, map[string]*store{}
	for i := range l.terms {
		t := &l.terms[i]
		kept := cmp.Or(l.stores[t.gateName], was.stores[t.gateName])
		if kept == nil && i > 0 && t.policy == pawl.Unlimited() {
			continue // An override that only exempts needs no gate.
		}
		if kept == nil {
			kept, err = s.newStore(t)
		}
		if err == nil {
			err = t.bind(l, kept)
		}
		if err != nil {
			return err
		}
		l.stores[t.gateName] = kept
	}
	if own := &l.terms[0]; !own.isUnlimited() {
		l.usual = []*terms{own}
	}
	return nil
}

func (t *terms) bind(l *limit, s *store) (err error) {
	t.store, t.claimed = s, pipeline.Limit{Name: l.name, Places: s.inFlight, Shared: l.key == nil, Shadow: l.shadow, Counts: l.counts}
	if l.cost != nil {
		t.claimed.CostName = l.cost.name
	}
	switch own, _ := pawl.PolicyOf(s.gate); {
	case t.places > 0:
	case t.policy == pawl.Unlimited():
	case t.policy == own:
		t.gate = s.gate
	default:
		t.gate, err = pawl.WithPolicy(s.gate, t.policy)
	}
	return err
}

func (s *Set) newStore(t *terms) (made *store, err error) {
	made = new(store)
	switch {
	case t.places > 0 && s.options.NewInFlight != nil:
		made.inFlight, err = s.options.NewInFlight(t.gateName, t.places)
	case t.places > 0:
		made.inFlight, err = inflight.NewKeyed(inflight.Config{Limit: t.places})
	case s.options.NewGate != nil:
		made.gate, err = s.options.NewGate(t.gateName, t.policy)
		if err == nil {
			_, err = pawl.WithPolicy(made.gate, pawl.Policy{}) // A later reload must not find that it cannot.
		}
	default:
		var keys *pawl.Keyed[string]
		keys, err = pawl.NewKeyed[string](t.policy)
		made.gate = pawl.KeyedGate(keys)
	}
	if err == nil && made.closer() != nil {
		s.closers[made] = time.Now()
	}
	if err == nil && made.gate == nil && made.inFlight == nil {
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
	var names []string
	for _, a := range b.attributes {
		if a.firstUse != "" {
			names = append(names, a.source)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// EachCount calls f with the counts of each limit, in the order of the rules. [pipeline.Counts.All] lists the outcomes.
func (s *Set) EachCount(f func(limit, outcome string, count int64)) {
	for _, l := range s.current().limits {
		for outcome, count := range l.counts.All {
			f(l.name, outcome, count)
		}
	}
}
