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
//
// It panics on a nil gate or a bad option. For options that come from a configuration, use [NewMiddleware].
func Middleware(g pawl.Gate, opts ...Option) func(http.Handler) http.Handler {
	middleware, err := NewMiddleware(g, opts...)
	if err != nil {
		panic(err)
	}
	return middleware
}

// NewMiddleware is [Middleware] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewMiddleware(g pawl.Gate, opts ...Option) (func(http.Handler) http.Handler, error) {
	if misuse.IsNil(g) {
		return nil, errNilGate
	}
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	logs, err := pawl.New(pawl.GCRA(pawl.Every(10*time.Second), 1))
	if err != nil {
		return nil, err
	}
	m := &middleware{config: c, gate: g, fields: newFieldWriter(g, c.name, c.headers), logs: logs}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}, nil
}

var errNilGate = fmt.Errorf("%w gate: it is nil", pawl.ErrInvalid)

type middleware struct {
	config
	gate   pawl.Gate
	fields *fieldWriter
	// logs keeps an outage of the gate from flooding the log.
	logs *pawl.Limiter
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if m.skip != nil && m.skip(r) {
		next.ServeHTTP(w, r)
		return
	}
	request := pawl.Request{Key: m.key(r), MaxWait: m.maxWait}
	if m.cost != nil {
		request.Cost = m.cost(r)
	}
	if m.dryRun != nil {
		m.rehearse(r, request)
		next.ServeHTTP(w, r)
		return
	}
	var body *readAhead
	if m.maxWait > 0 && hidesHangUp(r) {
		body = startReadAhead(r.Body)
	}
	d, err := pawl.Admit(r.Context(), m.gate, request)
	if body != nil && !body.cancel() {
		r = r.WithContext(r.Context()) // A copy, as a handler must not change its request.
		r.Body = body.finish()
	}
	// A gate that fails open admits whatever ran out of time, though the limit be spent.
	if err := cmp.Or(err, r.Context().Err()); err != nil {
		m.fail(w, r, err)
		return
	}
	m.fields.write(w.Header(), &d)
	switch {
	case d.Allowed:
		next.ServeHTTP(w, r)
	case m.onRefusal != nil:
		m.onRefusal(w, r, d)
	case d.Never:
		http.Error(w, "Too Many Requests: waiting will not help", http.StatusTooManyRequests)
	case d.Degraded:
		http.Error(w, "Too Many Requests: the limit could not be checked", http.StatusTooManyRequests)
	default:
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	}
}

func (m *middleware) rehearse(r *http.Request, request pawl.Request) {
	if d, err := m.gate.Decide(r.Context(), request); err != nil {
		m.log(r, err)
	} else if !d.Allowed {
		m.dryRun(r, request.Key, d)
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
