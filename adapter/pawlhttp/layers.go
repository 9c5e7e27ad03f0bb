package pawlhttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/limiter"
)

type layerConfig struct {
	limitConfig
	gate pawl.Gate
}

// Layer is one limit of [Layers]. Its name is as in [Name], and it takes [KeyByHeader], [KeyBy], [Cost], [Plan] and [Skip].
func Layer(name string, g pawl.Gate, opts ...Option) Option {
	return func(c *config) error {
		const unset = ^Fields(0)
		own := config{headers: unset}
		err := applyAll(&own, opts)
		switch {
		case err != nil:
		case own.name != "" || own.layers != nil || own.headers != unset || own.maxWait != 0 || own.proxies.any() || own.proxies.header != "" ||
			own.dryRun != nil || own.priority != nil || own.attributes != nil || own.onRefusal != nil || own.onError != nil:
			err = errors.New("a layer takes only KeyByHeader, KeyBy, Cost, Plan and Skip")
		default:
			err = Name(name)(&own)
		}
		if err == nil && slices.ContainsFunc(c.layers, func(l layerConfig) bool { return l.name == own.name }) {
			err = errors.New("another layer has that name")
		}
		if err != nil {
			return fmt.Errorf("layer %.40q: %w", name, err)
		}
		c.layers = append(c.layers, layerConfig{own.limitConfig, g})
		return nil
	}
}

// Layers is [Middleware] for 1 to 8 limits, each given by [Layer]. A request passes all of them or is charged to none, as in [pawl.DecideAll].
// The response has the RateLimit fields of each, and the X-RateLimit fields of the tightest.
// The handler can call [OutcomeOf] and [Settle], and the hooks [Refusal] too.
//
// Its other options are those that a layer does not take, and [Skip]. It never waits, and so has no [MaxWait].
// It panics on a bad option. For options that come from a configuration, use [NewLayers].
func Layers(opts ...Option) func(http.Handler) http.Handler { return must(NewLayers(opts...)) }

// NewLayers is [Layers] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewLayers(opts ...Option) (func(http.Handler) http.Handler, error) {
	c, err := configure(opts)
	switch {
	case err != nil:
		return nil, err
	case len(c.layers) < 1 || len(c.layers) > limiter.MaxLayers:
		return nil, fmt.Errorf("%w layers: there are %d, want 1 to %d", pawl.ErrInvalid, len(c.layers), limiter.MaxLayers)
	case c.maxWait != 0:
		return nil, fmt.Errorf("%w option: layers never wait, and have no MaxWait", pawl.ErrInvalid)
	case c.name != "" || c.header != "" || c.keyBy != nil || c.cost != nil || c.plan != nil:
		return nil, fmt.Errorf("%w option: a name, KeyByHeader, KeyBy, Cost and Plan belong within a Layer", pawl.ErrInvalid)
	}
	var names []string
	for _, l := range c.layers {
		names = append(names, l.name)
	}
	c.name = strings.Join(names, ", ")
	m, err := newMiddleware(c, c.layers...)
	if err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serveLayers(w, r, next) })
	}, nil
}

// decided is the context of a request that a middleware with layers has seen.
type decided struct {
	context.Context
	middleware *middleware
	// checks are those of the layers that were not skipped, and limits has those layers.
	checks []pawl.Check
	limits []*limit
	ticket pawl.Ticket
}

type decidedKey struct{}

func (c *decided) Value(key any) any {
	if key == (decidedKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (m *middleware) serveLayers(w http.ResponseWriter, r *http.Request, next http.Handler) {
	c := &decided{Context: r.Context(), middleware: m}
	err := c.decide(r)
	r, t := r.WithContext(c), &c.ticket
	var refused Outcome
	if err == nil && !t.Allowed {
		refused, _ = c.outcome(t.Refuser)
		r = withRefusal(r, refused)
	}
	if m.concludes(w, r, next, refused.Key, &t.Decision, err) {
		return
	}
	for i, l := range c.limits {
		if d, asked := t.DecisionOf(i); asked && i != t.Refuser {
			l.fields.write(r.Context(), w.Header(), &c.checks[i], &d, t.Allowed)
		}
	}
	if !t.Allowed { // Last, so that it has the final say.
		c.limits[t.Refuser].fields.write(r.Context(), w.Header(), &c.checks[t.Refuser], &t.Decision, false)
	}
	m.answer(w, r, next, &t.Decision)
}

func (c *decided) decide(r *http.Request) (err error) {
	m := c.middleware
	c.checks, c.limits = make([]pawl.Check, 0, len(m.limits)), make([]*limit, 0, len(m.limits))
	skipsAll := m.skip != nil && m.skip(r)
	for _, l := range m.limits {
		if skipsAll || l.skip != nil && l.skip(r) {
			continue
		}
		check, err := l.check(r, &m.proxies)
		if err != nil {
			return fmt.Errorf("layer %q: %w", l.name, err)
		}
		c.checks, c.limits = append(c.checks, check), append(c.limits, l)
	}
	c.ticket, err = pawl.DecideAll(r.Context(), c.checks...)
	if err != nil {
		names := make([]string, len(c.limits))
		for i, l := range c.limits {
			names[i] = l.name
		}
		return fmt.Errorf("layers %q: %w", names, err)
	}
	return nil
}
