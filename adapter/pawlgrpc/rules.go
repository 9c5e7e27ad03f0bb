package pawlgrpc

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/pawl/pawl"
)

// Attributes has f give a call's further attributes to [NewRules], such as its user and its plan. They replace the usual ones of the same name.
func Attributes(f func(ctx context.Context, method string) map[string]string) Option {
	return func(c *config) error {
		c.attributes = f
		return c.serverNeeds("Attributes", f == nil)
	}
}

// NewRules is [NewLayers] for limits that come from a file: give it a Set of the module rules. A call has the attributes client, host,
// method and path, which are both the method's full name, and header.NAME for its metadata. One that the rules find malformed fails with InvalidArgument.
//
// It takes [Attributes], [Skip], [DryRun], [OnRefusal] and [OnError]. Its error wraps [pawl.ErrInvalid].
func NewRules(j pawl.Judge, opts ...Option) (*Server, error) {
	c, err := configure(false, opts)
	switch {
	case err != nil:
		return nil, err
	case isNil(j):
		return nil, fmt.Errorf("%w rules: they are nil", pawl.ErrInvalid)
	case c.layers != nil || c.metadata != "" || c.keyBy != nil || c.cost != nil || c.plan != nil || c.priority != nil || c.maxWait != 0 || c.perMessage:
		return nil, fmt.Errorf("%w option: the rules have the names, keys, costs and plans, and never wait", pawl.ErrInvalid)
	}
	c.judge = j
	return &Server{config: c}, nil
}

type rulingKey struct{}

// rule gives an admission the handler's context. It returns the outcome that has refused, or one that is just Allowed.
func (s *Server) rule(a *admission, method string) (o Outcome, err error) {
	c, ruling := &callAttributes{ctx: a.ctx, method: method}, new(pawl.Ruling)
	a.ctx = context.WithValue(a.ctx, rulingKey{}, ruling)
	if s.config.skips(c.ctx, method) {
		return Outcome{Decision: pawl.Decision{Allowed: true}}, nil
	}
	if s.config.attributes != nil {
		c.own = s.config.attributes(c.ctx, method)
	}
	*ruling, err = s.config.judge.Judge(c.ctx, c)
	if !ruling.Allowed && len(ruling.Layers) > 0 {
		o = ruledOutcome(&ruling.Layers[len(ruling.Layers)-1])
	}
	a.done, o.Decision = ruling.Done, ruling.Decision
	return o, err
}

func ruledOutcome(l *pawl.RuledLayer) Outcome {
	return Outcome{l.Name, l.Key, cmp.Or(l.Cost, 1), l.Decision}
}

type callAttributes struct {
	ctx    context.Context
	method string
	own    map[string]string
}

func (c *callAttributes) Attribute(name string) string {
	if value, ok := c.own[name]; ok {
		return value
	}
	switch name {
	case "client":
		if addr := address(c.ctx); addr.IsValid() {
			return addr.String()
		}
	case "method", "path":
		return c.method
	case "host":
		name = "header.:authority"
	}
	if key, ok := strings.CutPrefix(name, "header."); ok {
		if values := metadata.ValueFromIncomingContext(c.ctx, key); len(values) > 0 {
			return values[0]
		}
	}
	return ""
}
