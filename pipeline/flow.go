package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
)

const maxName = 128

// Config describes a [Flow] for requests of the type R. It has Layers or Rules. Any function but Read may be nil.
type Config[R any] struct {
	Layers []Layer[R]
	Rules  Rules

	// Read appends each value that a request has for an attribute: client, method, path, host, header.NAME or query.NAME.
	// The client is an IP address, without a port. The path is decoded, and is followed by its escaped form if routers can tell the two apart.
	// The strings must not change afterwards: a verdict keeps them as its keys.
	Read func(request R, attribute string, values []string) []string
	// Attributes gives Rules further ones, which replace those of Read. If AttributeNames is set, it gives no others than those.
	Attributes     func(R) map[string]string
	AttributeNames []string
	// IPv6Prefix is the bits of an IPv6 address that make a client's key at a layer. The default is 56.
	IPv6Prefix int

	// Skip lets a request through, uncounted.
	Skip func(R) bool
	// These are as in [Terms].
	MaxWait  time.Duration
	Priority func(R) int
	DryRun   bool
}

// Layer is a limit that applies to every request that it does not skip. It has a Gate or Places. Any function may be nil.
type Layer[R any] struct {
	Name   string
	Gate   pawl.Gate
	Places inflight.Gate
	// KeyAttribute, such as "header.x-account", makes the key in place of the client's address. A request without it has "address:" and that.
	KeyAttribute string
	// ByNetwork has an address stand for its [Network].
	ByNetwork bool
	// KeyBy is given the key that the request would otherwise have.
	KeyBy func(request R, key string) string
	Cost  func(R) int64
	// Plan is as in [pawl.WithPolicy].
	Plan func(R) pawl.Policy
	Skip func(R) bool
}

// Rules chooses the limits for each request. The Set of the module rules does.
// A flow takes it in this form, which spares its other users that module.
type Rules interface {
	// AppendClaims appends those of a request, with the claims of one limit side by side. Its error wraps [ErrMalformed].
	AppendClaims(claims []Claim, request pawl.Attributes) ([]Claim, error)
	// Mount says that requests will have only the usual attributes and those named. It fails if the rules need another,
	// and so does any later change to such rules.
	Mount(attributes ...string) error
}

// Readings is the attributes of a request that may have several values for one.
type Readings interface {
	pawl.Attributes
	AppendReadings(values []string, name string) []string
}

// Flow limits the requests of one server. Make one with [New].
type Flow[R any] struct {
	config Config[R]
	layers []layer[R]
	// names are those of the layers that are rates. It is nil for rules.
	names    *[]string
	requests sync.Pool
	// logs keeps an outage of a gate from flooding the log.
	logs *pawl.Limiter
}

type layer[R any] struct {
	Layer[R]
	limit    Limit
	prefixes Prefixes
}

// New returns a flow. Its error wraps [pawl.ErrInvalid].
func New[R any](c Config[R]) (*Flow[R], error) {
	f := &Flow[R]{config: c}
	f.requests.New = func() any { return &request[R]{config: &f.config} }
	err := c.check()
	for i := 0; i < len(c.Layers) && err == nil; i++ {
		err = f.add(c.Layers[i])
	}
	if err != nil {
		return nil, fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
	}
	if c.Rules != nil && (c.Attributes == nil || c.AttributeNames != nil) {
		if err := c.Rules.Mount(c.AttributeNames...); err != nil {
			return nil, err
		}
	}
	f.logs, err = pawl.New(pawl.GCRA(pawl.Every(10*time.Second), 1))
	return f, err
}

func (c *Config[R]) check() error {
	switch {
	case c.Read == nil:
		return errors.New("the function Read is nil")
	case c.Rules != nil && (misuse.IsNil(c.Rules) || c.Layers != nil):
		return errors.New("the rules are nil, or there are layers too")
	case c.Rules == nil && (len(c.Layers) < 1 || len(c.Layers) > limiter.MaxLayers):
		return fmt.Errorf("there are %d layers, want 1 to %d, or rules that are not nil", len(c.Layers), limiter.MaxLayers)
	case c.MaxWait < 0:
		return fmt.Errorf("MaxWait is %v, want at least 0", c.MaxWait)
	case c.Priority != nil && c.MaxWait == 0:
		return errors.New("Priority orders those who wait, and needs MaxWait") //nolint:staticcheck // It is a name.
	case c.IPv6Prefix < 0 || c.IPv6Prefix > 128:
		return fmt.Errorf("IPv6Prefix is %d, want 1 to 128", c.IPv6Prefix)
	}
	return nil
}

func (f *Flow[R]) add(source Layer[R]) error {
	l := layer[R]{source, Limit{Name: strings.TrimSpace(source.Name), Places: source.Places}, Subscriber()}
	_, l.limit.Shared = l.Places.(*inflight.Limiter)
	l.prefixes.IPv6 = cmp.Or(f.config.IPv6Prefix, l.prefixes.IPv6)
	if l.ByNetwork {
		l.prefixes = Network()
	}
	if f.names == nil {
		f.names = new([]string)
	}
	var err error
	switch {
	case l.limit.Name == "" || len(l.limit.Name) > maxName:
		err = fmt.Errorf("the Name has %d bytes, want 1 to %d", len(l.limit.Name), maxName)
	case slices.ContainsFunc(f.layers, func(other layer[R]) bool { return other.limit.Name == l.limit.Name }):
		err = errors.New("another layer has that name")
	case misuse.IsNil(l.Gate) == misuse.IsNil(l.Places):
		err = errors.New("its gate is nil, or it has two")
	case l.Places != nil && (l.Cost != nil || l.Plan != nil):
		err = errors.New("work in flight has no Cost or Plan")
	case l.Plan != nil:
		_, err = pawl.WithPolicy(l.Gate, pawl.Policy{})
	}
	if err != nil {
		return fmt.Errorf("layer %.40q: %w", source.Name, err)
	}
	f.layers = append(f.layers, l)
	if l.Places == nil {
		*f.names = append(*f.names, l.limit.Name)
	}
	return nil
}

// request is one of the caller's, with the memory for choosing its claims. It is reused.
type request[R any] struct {
	config  *Config[R]
	own     R
	further map[string]string
	claims  []Claim
	// values is for one call of AppendReadings by the flow, and first for one of Attribute.
	keys, values, first []string
}

// forget lets go of the request's memory. A client can make a key as large as a header.
func (r *request[R]) forget() {
	r.own, r.further = *new(R), nil
	clear(r.claims)
	clear(r.keys[:cap(r.keys)])
	clear(r.values[:cap(r.values)])
	clear(r.first)
}

func (r *request[R]) AppendReadings(values []string, name string) []string {
	if value, ok := r.further[name]; ok {
		return append(values, value)
	}
	return r.config.Read(r.own, name, values)
}

func (r *request[R]) Attribute(name string) string {
	r.first = append(r.AppendReadings(r.first[:0], name), "")
	return r.first[0]
}

// Admit chooses a request's limits, and fills in a zero Verdict as [Verdict.Decide] does.
// Unless it is a dry run, a request whose context has ended by then is not admitted, and has that error.
func (f *Flow[R]) Admit(ctx context.Context, own R, v *Verdict) (err error) {
	c := &f.config
	if c.Skip != nil && c.Skip(own) {
		return v.Decide(ctx, nil, Terms{})
	}
	r := f.requests.Get().(*request[R])
	r.own = own
	err = f.choose(r)
	if err == nil {
		terms := Terms{MaxWait: c.MaxWait, DryRun: c.DryRun}
		if c.Priority != nil {
			terms.Priority = c.Priority(own)
		}
		err = v.Decide(ctx, r.claims, terms)
	}
	r.forget()
	f.requests.Put(r)
	if err == nil && !c.DryRun && ctx.Err() != nil { // A gate that fails open admits whatever ran out of time, though the limit be spent.
		v.Cancel(ctx)
		v.Decision, err = pawl.Decision{}, ctx.Err()
	}
	return err
}

// choose gives a request its claims.
func (f *Flow[R]) choose(r *request[R]) (err error) {
	r.claims = r.claims[:0]
	if c := &f.config; c.Rules != nil {
		if c.Attributes != nil {
			r.further = c.Attributes(r.own)
		}
		r.claims, err = c.Rules.AppendClaims(r.claims, r)
		return err
	}
	for i := range f.layers {
		l := &f.layers[i]
		if l.Skip != nil && l.Skip(r.own) {
			continue
		}
		gate, cost := l.Gate, int64(0)
		r.keys, err = f.appendKeys(r.keys[:0], l, r)
		if l.Cost != nil {
			cost = l.Cost(r.own)
		}
		if l.Plan != nil && err == nil {
			gate, err = pawl.WithPolicy(l.Gate, l.Plan(r.own))
		}
		if err != nil {
			return fmt.Errorf("layer %q: %w", l.limit.Name, err)
		}
		for _, key := range r.keys {
			r.claims = AppendClaim(r.claims, &l.limit, gate, key, cost)
		}
	}
	return nil
}

// Log writes an error of Admit to log/slog, at most once in ten seconds, and not if the client has left.
func (f *Flow[R]) Log(ctx context.Context, err error) {
	if errors.Is(ctx.Err(), context.Canceled) || !f.logs.Allow() {
		return
	}
	var names []string
	for i := range f.layers {
		names = append(names, f.layers[i].limit.Name)
	}
	slog.WarnContext(ctx, "pawl: a gate gave no answer", "limits", cmp.Or(strings.Join(names, ", "), "rules"), "error", err)
}
