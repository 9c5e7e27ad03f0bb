package pawlhttp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/misuse"
)

// InFlight has each request hold a place of g while its handler runs. It answers a refusal with Retry-After, and with 503 if g is
// an [*inflight.Limiter], or else with 429, as the limit is then the client's own.
//
// The place is free when the handler returns or panics, or hijacks the connection. A client that hangs up leaves the line at once.
// If its handler has begun, that keeps the place, as the work goes on. A response of 503 or 504, or a request that runs past
// its context's deadline, is reported as an overload.
//
// It takes the options about keys, and [Name], [Skip], [MaxWait], [Priority], [OnRefusal] and [OnError].
// It panics on a nil gate or a bad option. For options that come from a configuration, use [NewInFlight].
func InFlight(g inflight.Gate, opts ...Option) func(http.Handler) http.Handler {
	return must(NewInFlight(g, opts...))
}

// NewInFlight is [InFlight] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewInFlight(g inflight.Gate, opts ...Option) (func(http.Handler) http.Handler, error) {
	c, err := configure(opts)
	switch {
	case err != nil:
		return nil, err
	case misuse.IsNil(g):
		return nil, errNilGate
	case c.layers != nil || c.cost != nil || c.plan != nil || c.dryRun != nil || c.attributes != nil || c.headers != RateLimit:
		return nil, fmt.Errorf("%w option: InFlight has no Layer, Cost, Plan, DryRun, Attributes or Headers", pawl.ErrInvalid)
	case c.priority != nil && c.maxWait == 0:
		return nil, fmt.Errorf("%w option: Priority orders those who wait, and needs MaxWait", pawl.ErrInvalid)
	}
	c.name = cmp.Or(c.name, "default")
	m := &inFlight{gate: g}
	_, m.keyless = g.(*inflight.Limiter)
	m.middleware, err = newMiddleware(c)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}, err
}

type inFlight struct {
	*middleware
	gate    inflight.Gate
	keyless bool
}

func (m *inFlight) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if m.skip != nil && m.skip(r) {
		next.ServeHTTP(w, r)
		return
	}
	request := inflight.Request{MaxWait: m.maxWait}
	if !m.keyless {
		request.Key = m.key(r, &m.proxies)
	}
	if m.priority != nil {
		request.Priority = m.priority(r)
	}
	held := &heldResponse{ResponseWriter: w}
	defer held.permit.Release()
	var err error
	if m.maxWait == 0 {
		held.permit, err = m.gate.Admit(r.Context(), request)
	} else {
		r = noticingHangUp(r, func() { held.permit, err = m.gate.Admit(r.Context(), request) })
	}
	switch {
	case err == nil:
		next.ServeHTTP(held, r)
		held.end(r.Context())
	case errors.Is(err, inflight.ErrRefused):
		m.refuse(w, r, request.Key)
	default:
		m.fail(w, r, err)
	}
}

func (m *inFlight) refuse(w http.ResponseWriter, r *http.Request, key string) {
	w.Header()["Retry-After"] = []string{"1"}
	switch d := (pawl.Decision{RetryAfter: time.Second}); {
	case m.onRefusal != nil:
		m.onRefusal(w, withRefusal(r, Outcome{m.name, key, 1, d}), d)
	case m.keyless:
		http.Error(w, "Service Unavailable: too many requests at once", http.StatusServiceUnavailable)
	default:
		http.Error(w, "Too Many Requests at once", http.StatusTooManyRequests)
	}
}

// heldResponse is the response of a request that has a place. It has the optional methods of the writer within.
type heldResponse struct {
	http.ResponseWriter
	permit inflight.Permit
	status int
}

func (h *heldResponse) end(ctx context.Context) {
	switch {
	case h.status == http.StatusServiceUnavailable || h.status == http.StatusGatewayTimeout || errors.Is(ctx.Err(), context.DeadlineExceeded):
		h.permit.Overloaded()
	case h.status != http.StatusTooManyRequests: // The time of a request that a further limit has refused is not that of the work.
		h.permit.Done()
	}
}

func (h *heldResponse) WriteHeader(status int) {
	if h.status < http.StatusOK {
		h.status = status
	}
	h.ResponseWriter.WriteHeader(status)
}

// Unwrap is what http.ResponseController looks for.
func (h *heldResponse) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *heldResponse) Flush() { _ = h.FlushError() }

func (h *heldResponse) FlushError() error {
	return http.NewResponseController(h.ResponseWriter).Flush()
}

// ReadFrom lets the server send a file without copying it.
func (h *heldResponse) ReadFrom(r io.Reader) (int64, error) { return io.Copy(h.ResponseWriter, r) }

func (h *heldResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err == nil {
		h.permit.Release()
	}
	return conn, buffer, err
}
