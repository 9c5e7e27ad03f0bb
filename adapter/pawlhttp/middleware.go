package pawlhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/misuse"
)

// Middleware asks g about each request, by default under the client's address. It answers a refusal with 429 and Retry-After,
// and an error of the gate with 503. Admissions and refusals both carry the RateLimit fields, unless the decision is Degraded.
// For several limits, or a handler that reads or settles its decision, see [Layers].
//
// It panics on a nil gate or a bad option. For options that come from a configuration, use [NewMiddleware].
func Middleware(g pawl.Gate, opts ...Option) func(http.Handler) http.Handler {
	return must(NewMiddleware(g, opts...))
}

func must(middleware func(http.Handler) http.Handler, err error) func(http.Handler) http.Handler {
	if err != nil {
		panic(err)
	}
	return middleware
}

// NewMiddleware is [Middleware] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewMiddleware(g pawl.Gate, opts ...Option) (func(http.Handler) http.Handler, error) {
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	if c.layers != nil {
		return nil, fmt.Errorf("%w option: Layer is for Layers", pawl.ErrInvalid)
	}
	c.name = cmp.Or(c.name, "default")
	m, err := newMiddleware(c, layerConfig{c.limitConfig, g})
	if err != nil {
		return nil, err
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}, nil
}

var errNilGate = fmt.Errorf("%w gate: it is nil", pawl.ErrInvalid)

type middleware struct {
	config
	limits []*limit
	// logs keeps an outage of the gate from flooding the log.
	logs *pawl.Limiter
}

// limit is a gate, with the way in which a request is put to it.
type limit struct {
	layerConfig
	fields fieldWriter
}

func newMiddleware(c config, layers ...layerConfig) (m *middleware, err error) {
	if layers != nil && (c.priority != nil || c.attributes != nil) {
		return nil, fmt.Errorf("%w option: Priority is for InFlight, and Attributes for Rules", pawl.ErrInvalid)
	}
	m = &middleware{config: c}
	for _, l := range layers {
		if misuse.IsNil(l.gate) {
			return nil, errNilGate
		}
		if _, err := pawl.WithPolicy(l.gate, pawl.Policy{}); err != nil && l.plan != nil {
			return nil, fmt.Errorf("%w option: Plan: %w", pawl.ErrInvalid, err)
		}
		m.limits = append(m.limits, &limit{l, fieldWriter{fields: c.headers, name: l.name, quoted: quote(l.name)}})
	}
	m.logs, err = pawl.New(pawl.GCRA(pawl.Every(10*time.Second), 1))
	return m, err
}

// check returns what a request asks of the limit.
func (l *limit) check(r *http.Request, p *proxies) (c pawl.Check, err error) {
	c.Gate, c.Key = l.gate, l.key(r, p)
	if l.cost != nil {
		c.Cost = l.cost(r)
	}
	if l.plan != nil {
		c.Gate, err = pawl.WithPolicy(l.gate, l.plan(r))
	}
	return c, err
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if m.skip != nil && m.skip(r) {
		next.ServeHTTP(w, r)
		return
	}
	only := m.limits[0]
	c, err := only.check(r, &m.proxies)
	var d pawl.Decision
	switch request := (pawl.Request{Key: c.Key, Cost: c.Cost, MaxWait: m.maxWait}); {
	case err != nil:
	case m.dryRun != nil || m.maxWait == 0:
		d, err = c.Gate.Decide(r.Context(), request)
	default:
		r = noticingHangUp(r, func() { d, err = pawl.Admit(r.Context(), c.Gate, request) })
	}
	if err == nil && !d.Allowed && (m.dryRun != nil || m.onRefusal != nil) {
		r = withRefusal(r, Outcome{only.name, c.Key, cmp.Or(c.Cost, 1), d})
	}
	if !m.concludes(w, r, next, c.Key, &d, err) {
		only.fields.write(r.Context(), w.Header(), &c, &d, d.Allowed)
		m.answer(w, r, next, &d)
	}
}

// concludes deals with a dry run or an error, and reports whether it was either. key is the one that was refused, if any.
func (m *middleware) concludes(w http.ResponseWriter, r *http.Request, next http.Handler, key string, d *pawl.Decision, err error) bool {
	if m.dryRun != nil {
		if err != nil {
			m.log(r, err)
		} else if !d.Allowed {
			m.dryRun(r, key, *d)
		}
		next.ServeHTTP(w, r)
		return true
	}
	// A gate that fails open admits whatever ran out of time, though the limit be spent.
	err = cmp.Or(err, r.Context().Err())
	if err != nil {
		m.fail(w, r, err)
	}
	return err != nil
}

func (m *middleware) answer(w http.ResponseWriter, r *http.Request, next http.Handler, d *pawl.Decision) {
	switch {
	case d.Allowed:
		next.ServeHTTP(w, r)
	case m.onRefusal != nil:
		m.onRefusal(w, r, *d)
	case d.Never:
		http.Error(w, "Too Many Requests: waiting will not help", http.StatusTooManyRequests)
	case d.Degraded:
		http.Error(w, "Too Many Requests: the limit could not be checked", http.StatusTooManyRequests)
	default:
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	}
}

func (m *middleware) fail(w http.ResponseWriter, r *http.Request, err error) {
	if m.onError != nil {
		m.onError(w, r, err)
		return
	}
	m.log(r, err)
	w.Header().Set("Retry-After", "1")
	http.Error(w, "Service Unavailable", http.StatusServiceUnavailable)
}

func (m *middleware) log(r *http.Request, err error) {
	if !errors.Is(r.Context().Err(), context.Canceled) && m.logs.Allow() {
		slog.WarnContext(r.Context(), "pawlhttp: the gate gave no answer", "name", m.name, "error", err)
	}
}
