package pawlgrpc

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/pipeline"
)

// This file has the four fronts of one pair of interceptors (serve.go). They differ only in how they choose a call's limits.

// Server has the interceptors of a server. Make one with [NewServer], [NewLayers], [NewRules] or [NewInFlight].
//
// A refusal is ResourceExhausted, with the wait in RetryInfo and in the trailer grpc-retry-pushback-ms, which a client's
// retry policy obeys. If waiting cannot help, there is no RetryInfo. Then, or if the wait would pass the call's deadline, the trailer says not to retry.
//
// If one Server directly follows another in a chain of interceptors, a call that it turns away costs nothing at the first.
type Server struct {
	config
	limits *pipeline.Flow[call]
}

// InFlight is the Server of [NewInFlight].
type InFlight = Server

// NewServer returns interceptors that ask g about each call. The default key is the peer's IPv4 address or IPv6 /56,
// and "unknown" for all peers that have neither. The handler can call [OutcomeOf] and [Settle] with the limit's [Name].
// Its error wraps [pawl.ErrInvalid].
func NewServer(g pawl.Gate, opts ...Option) (*Server, error) {
	return newServer(opts, func(c *config) error {
		c.layer.Gate = g
		return cmp.Or(c.onlyLayer(), c.without("is for NewInFlight and NewRules", "Priority"))
	})
}

// NewLayers is [NewServer] for 1 to 64 limits, each given by [Layer]. A call passes all of them or is charged to none, as in [pawl.DecideAll].
// Its other options are those that a layer does not take, and [Skip].
func NewLayers(opts ...Option) (*Server, error) {
	return newServer(opts, func(c *config) error {
		return cmp.Or(c.without("belongs within a Layer", ofOneLimit...), c.without("is for NewRules or NewInFlight", "Attributes", "Priority"))
	})
}

// NewRules is [NewLayers] for limits that come from a file: give it a Set of the module rules. A call has the attributes client, client.network,
// host, method and path, which are both the method's full name, header.NAME for its metadata, and those of [Attributes].
// Rules that need another are an error. A call that the rules find malformed fails with InvalidArgument.
func NewRules(set pipeline.Rules, opts ...Option) (*Server, error) {
	return newServer(opts, func(c *config) error {
		c.flow.Rules = set
		return c.without("is not for rules, whose file has the names, keys, costs and plans", append(ofOneLimit, "Layer", "IPv6Prefix")...)
	})
}

// NewInFlight returns interceptors that ask g for a place for each call, under a key as in [NewServer].
//
// A call has its place until its handler returns or panics. A refusal asks for a wait of 100 ms.
// Its code is Unavailable if g is an [*inflight.Limiter], and otherwise ResourceExhausted, as the limit is then the client's own.
// A unary call that ends with Unavailable or a timeout is reported as an overload. The time of a stream tells an adaptive limit nothing.
func NewInFlight(g inflight.Gate, opts ...Option) (*InFlight, error) {
	return newServer(opts, func(c *config) error {
		c.layer.Places = g
		return cmp.Or(c.onlyLayer(), c.without("is for rates", "PerMessage"))
	})
}

// onlyLayer makes the options about one limit the flow's only layer.
func (c *config) onlyLayer() error {
	c.layer.Name = cmp.Or(c.layer.Name, "default")
	c.flow.Layers = append(c.flow.Layers, c.layer)
	c.layer.Skip = nil
	return cmp.Or(c.without("is for NewLayers", "Layer"), c.without("is for NewRules", "Attributes"))
}

// newServer makes one of some options, which a front completes.
func newServer(opts []Option, complete func(*config) error) (*Server, error) {
	s := new(Server)
	c := &s.config
	err := c.apply(opts)
	if err == nil {
		err = cmp.Or(complete(c), c.without("is for a client", "MaxPause"))
	}
	if err != nil {
		return nil, fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
	}
	c.flow.Read, c.flow.Skip, c.flow.DryRun = call.read, c.layer.Skip, c.dryRun != nil
	s.limits, err = pipeline.New(c.flow)
	if err != nil {
		return nil, err
	}
	if c.onError == nil {
		c.onError = func(ctx context.Context, _ string, err error) { s.limits.Log(ctx, err) }
	}
	return s, nil
}

// Outcome is what one limit has made of a call.
type Outcome = pipeline.Outcome

// OutcomeOf returns what a limit has decided, given a call's context. ok is false if there is no such limit, or it was not asked.
func OutcomeOf(ctx context.Context, layer string) (o Outcome, ok bool) {
	return pipeline.OutcomeOf(ctx, layer)
}

// Settle corrects a call's cost at a limit, given its context, as [pipeline.Settle] describes.
// It takes the name of a layer or of a rule's limit, or that of the attribute which is the cost of some.
func Settle(ctx context.Context, layer string, actual int64) error {
	return pipeline.Settle(ctx, layer, actual)
}
