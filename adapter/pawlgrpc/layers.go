package pawlgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"github.com/pawl/pawl"
)

// maxLayers is the most checks that pawl.DecideAll takes.
const maxLayers = 64

// Layer is one limit of [NewLayers]. It takes [KeyByMetadata], [KeyBy], [Cost], [Plan] and [Skip].
func Layer(name string, g pawl.Gate, opts ...Option) Option {
	return func(c *config) error {
		var own config
		err := own.apply(opts)
		added := layer{own.limitConfig, strings.TrimSpace(name), g}
		switch {
		case err != nil:
		case own.layers != nil || own.perMessage || own.maxWait != 0 || own.priority != nil || own.attributes != nil ||
			own.dryRun != nil || own.onRefusal != nil || own.onError != nil:
			err = errors.New("a layer takes only KeyByMetadata, KeyBy, Cost, Plan and Skip")
		case added.name == "" || slices.ContainsFunc(c.layers, func(l layer) bool { return l.name == added.name }):
			err = errors.New("want a name that no other layer has")
		default:
			err = own.checkGate(g)
		}
		if err != nil {
			return fmt.Errorf("layer %.40q: %w", name, err)
		}
		c.layers = append(c.layers, added)
		return nil
	}
}

// NewLayers is [NewServer] for 1 to 64 limits, each given by [Layer]. A call passes all of them or is charged to none, as in [pawl.DecideAll].
// Its handler can call [OutcomeOf] and [Settle].
//
// The other options are [Skip], [DryRun], [OnRefusal] and [OnError]. Layers never wait, and so have no [MaxWait] or [PerMessage].
func NewLayers(opts ...Option) (*Server, error) {
	c, err := configure(false, opts)
	switch {
	case err != nil:
		return nil, err
	case len(c.layers) < 1 || len(c.layers) > maxLayers:
		return nil, fmt.Errorf("%w layers: there are %d, want 1 to %d", pawl.ErrInvalid, len(c.layers), maxLayers)
	case c.priority != nil || c.attributes != nil:
		return nil, errMisplaced
	case c.maxWait != 0 || c.perMessage:
		return nil, fmt.Errorf("%w option: layers never wait, and have no MaxWait or PerMessage", pawl.ErrInvalid)
	case c.metadata != "" || c.keyBy != nil || c.cost != nil || c.plan != nil:
		return nil, fmt.Errorf("%w option: KeyByMetadata, KeyBy, Cost and Plan belong within a Layer", pawl.ErrInvalid)
	}
	return &Server{config: c}, nil
}

// Outcome is what one layer has made of a call.
type Outcome struct {
	// Layer is the layer's name, or "default" at a server without layers.
	Layer, Key string
	Cost       int64
	pawl.Decision
}

// decided is what a server with layers has made of a call.
type decided struct {
	config *config
	// checks are those of the layers that were not skipped, and names has theirs.
	checks []pawl.Check
	names  []string
	ticket pawl.Ticket
	// outer is that of an earlier interceptor, or nil.
	outer *decided
}

type decidedKey struct{}

// decideLayers returns the handler's context, and the outcome that has refused, or one that is just Allowed.
func (s *Server) decideLayers(ctx context.Context, method string) (_ context.Context, o Outcome, err error) {
	d := &decided{config: &s.config}
	d.outer, _ = ctx.Value(decidedKey{}).(*decided)
	ctx = context.WithValue(ctx, decidedKey{}, d)
	skipsAll := s.config.skips(ctx, method)
	for i := range s.config.layers {
		l := &s.config.layers[i]
		if skipsAll || l.skips(ctx, method) {
			continue
		}
		check, err := l.check(ctx, method)
		if err != nil {
			return ctx, o, fmt.Errorf("layer %q: %w", l.name, err)
		}
		d.checks, d.names = append(d.checks, check), append(d.names, l.name)
	}
	d.ticket, err = pawl.DecideAll(ctx, d.checks...)
	o, _ = d.outcome(d.ticket.Refuser)
	o.Decision = d.ticket.Decision
	return ctx, o, err
}

func (d *decided) outcome(check int) (Outcome, bool) {
	own, asked := d.ticket.DecisionOf(check)
	if !asked {
		return Outcome{}, false
	}
	return Outcome{d.names[check], d.checks[check].Key, cmp.Or(d.checks[check].Cost, 1), own}, true
}

// findLayer returns the innermost server that has a layer, or nil, and its check, or -1 if that was skipped.
func findLayer(ctx context.Context, name string) (d *decided, check int) {
	name = strings.TrimSpace(name)
	for d, _ = ctx.Value(decidedKey{}).(*decided); d != nil; d = d.outer {
		if slices.ContainsFunc(d.config.layers, func(l layer) bool { return l.name == name }) {
			return d, slices.Index(d.names, name)
		}
	}
	return nil, -1
}

// OutcomeOf returns what a layer of [NewLayers] or [NewRules] has decided, given a call's context. ok is false if there is no such layer, or it was not asked.
func OutcomeOf(ctx context.Context, layer string) (o Outcome, ok bool) {
	if d, check := findLayer(ctx, layer); d != nil {
		return d.outcome(check)
	}
	if r, ok := ctx.Value(rulingKey{}).(*pawl.Ruling); ok {
		if i := slices.IndexFunc(r.Layers, func(l pawl.RuledLayer) bool { return l.Name == layer }); i >= 0 {
			return ruledOutcome(&r.Layers[i]), true
		}
	}
	return Outcome{}, false
}

// Settle is [pawl.Ticket.Settle] for a layer of [NewLayers], given the call's context. It works after the client has left.
// It does nothing for a layer that was not charged: one that was skipped, or in a dry run that would have refused.
// Under [NewRules], it takes the name of a limit, or that of the attribute which is the cost of some.
func Settle(ctx context.Context, layer string, actual int64) error {
	ruling, _ := ctx.Value(rulingKey{}).(*pawl.Ruling)
	switch d, check := findLayer(ctx, layer); {
	case d == nil && ruling != nil && ruling.Settle == nil:
		return nil
	case d == nil && ruling != nil:
		return ruling.Settle(context.WithoutCancel(ctx), layer, actual)
	case d == nil:
		return fmt.Errorf("%w settlement: the call has not come through NewLayers with a layer %.40q", pawl.ErrInvalid, layer)
	case check < 0 || !d.ticket.Allowed && d.config.dryRun != nil:
		return nil
	default:
		return d.ticket.Settle(context.WithoutCancel(ctx), check, actual)
	}
}

type decidedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s decidedStream) Context() context.Context { return s.ctx }
