package pawlhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/pipeline"
)

// This file has the four fronts of one handler (serve.go). They differ only in how they choose a request's limits.

// Middleware asks g about each request, by default under the client's address. It answers a refusal with 429 and Retry-After,
// and an error of the gate with 503. Admissions and refusals both carry the RateLimit fields, unless the decision is Degraded.
// If the limit has a [Name], a [Cost] or a [Plan], the handler can call [OutcomeOf] and [Settle], and gets a copy of the request for that.
//
// If this package's middleware is the next handler of another, with nothing between them, a request that it turns away costs nothing at the outer.
//
// It panics on a nil gate or a bad option. For options that come from a configuration, use [NewMiddleware].
func Middleware(g pawl.Gate, opts ...Option) func(http.Handler) http.Handler {
	return must(NewMiddleware(g, opts...))
}

// NewMiddleware is [Middleware] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewMiddleware(g pawl.Gate, opts ...Option) (func(http.Handler) http.Handler, error) {
	return mount(opts, func(c *config) error {
		c.layer.Gate = g
		return cmp.Or(c.onlyLayer(), c.without("is for InFlight and Rules", "Priority"))
	})
}

// Layers is [Middleware] for 1 to 64 limits, each given by [Layer]. A request passes all of them or is charged to none, as in [pawl.DecideAll].
// The response has the RateLimit fields of each, and the X-RateLimit fields of the tightest.
//
// Its other options are those that a layer does not take, and [Skip].
// It panics on a bad option. For options that come from a configuration, use [NewLayers].
func Layers(opts ...Option) func(http.Handler) http.Handler { return must(NewLayers(opts...)) }

// NewLayers is [Layers] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewLayers(opts ...Option) (func(http.Handler) http.Handler, error) {
	return mount(opts, func(c *config) error {
		return cmp.Or(c.without("belongs within a Layer", ofOneLimit...), c.without("is for Rules or InFlight", "Attributes", "Priority"))
	})
}

// Rules is [Layers] for limits that come from a file: give it a Set of the module rules. A request has the attributes client,
// client.network, method, path, host, header.NAME and query.NAME, and those of [Attributes]. Rules that need another are an error.
// A request that the rules find malformed, as by its cost or by a ".." in its path, gets a 400.
//
// It panics on nil rules or a bad option. For options that come from a configuration, use [NewRules].
func Rules(set pipeline.Rules, opts ...Option) func(http.Handler) http.Handler {
	return must(NewRules(set, opts...))
}

// NewRules is [Rules] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewRules(set pipeline.Rules, opts ...Option) (func(http.Handler) http.Handler, error) {
	return mount(opts, func(c *config) error {
		c.flow.Rules = set
		return c.without("is not for Rules, whose file has the names, keys, costs and plans", append(ofOneLimit, "Layer", "IPv6Prefix")...)
	})
}

// InFlight has each request hold a place of g while its handler runs. It answers a refusal with Retry-After, and with 503 if g is
// an [*inflight.Limiter], or else with 429, as the limit is then the client's own.
//
// The place is free when the handler returns or panics, or hijacks the connection. At a Limiter, it is also free while a slow client
// keeps the handler waiting. A client that hangs up leaves the line at once. If its handler has begun, that keeps the place, as the work goes on.
// A response of 503 or 504, or a request that runs past its context's deadline, is reported as an overload.
//
// It panics on a nil gate or a bad option. For options that come from a configuration, use [NewInFlight].
func InFlight(g inflight.Gate, opts ...Option) func(http.Handler) http.Handler {
	return must(NewInFlight(g, opts...))
}

// NewInFlight is [InFlight] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewInFlight(g inflight.Gate, opts ...Option) (func(http.Handler) http.Handler, error) {
	return mount(opts, func(c *config) error {
		c.layer.Places = g
		return cmp.Or(c.onlyLayer(), c.without("is not for InFlight, which sends no fields", "Headers"))
	})
}

// onlyLayer makes the options about one limit the flow's only layer.
func (c *config) onlyLayer() error {
	c.isAnonymous = c.layer.Places != nil || c.layer.Name == "" && c.layer.Cost == nil && c.layer.Plan == nil
	c.layer.Name = cmp.Or(c.layer.Name, "default")
	c.flow.Layers = append(c.flow.Layers, c.layer)
	c.layer.Skip = nil
	return cmp.Or(c.without("is for Layers", "Layer"), c.without("is for Rules", "Attributes"))
}

// mount makes a middleware of some options, which a front completes.
func mount(opts []Option, complete func(*config) error) (func(http.Handler) http.Handler, error) {
	m := &middleware{config: config{headers: RateLimit}}
	c := &m.config
	if err := applyAll(c, opts); err != nil {
		return nil, err
	}
	err := complete(c)
	if c.proxies.header != "" && !c.proxies.any() {
		err = errors.New("ProxyHeader is never read without TrustProxies")
	}
	if err != nil {
		return nil, fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
	}
	c.flow.Read, c.flow.Skip, c.flow.DryRun = c.proxies.read, c.layer.Skip, c.dryRun != nil
	m.fields.chosen = c.headers
	m.limits, err = pipeline.New(c.flow)
	if err != nil {
		return nil, err
	}
	if c.isPlain() {
		m.plain = &pipeline.Limit{Name: c.layer.Name}
	}
	return func(next http.Handler) http.Handler { return &handler{m, next} }, nil
}

// isPlain reports whether servePlain can stand for the flow.
func (c *config) isPlain() bool {
	needsFlow := func(option string) bool {
		return option != "Headers" && option != "TrustProxies" && option != "ProxyHeader"
	}
	ops := gate.Of(pawl.Wrap(c.layer.Gate, pawl.Hooks{})) // A wrapper has the description of any gate.
	return ops != nil && ops.Store != nil && ops.PlanOf == nil && !slices.ContainsFunc(c.given, needsFlow)
}

func must(middleware func(http.Handler) http.Handler, err error) func(http.Handler) http.Handler {
	if err != nil {
		panic(err)
	}
	return middleware
}
