package pawlhttp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/pawl/pawl"
)

// Outcome is what one layer has made of a request.
type Outcome struct {
	// Layer is the layer's name.
	Layer, Key string
	Cost       int64
	pawl.Decision
}

func (c *decided) outcome(check int) (Outcome, bool) {
	d, asked := c.ticket.DecisionOf(check)
	if !asked {
		return Outcome{}, false
	}
	return Outcome{c.limits[check].name, c.checks[check].Key, cmp.Or(c.checks[check].Cost, 1), d}, true
}

// findLayer returns the innermost middleware that has a layer, or nil, and its check, or -1 if that was skipped.
func findLayer(ctx context.Context, layer string) (c *decided, check int) {
	isIt := func(l *limit) bool { return l.name == strings.TrimSpace(layer) }
	for {
		c, _ = ctx.Value(decidedKey{}).(*decided)
		if c == nil {
			return nil, -1
		}
		if slices.ContainsFunc(c.middleware.limits, isIt) {
			return c, slices.IndexFunc(c.limits, isIt)
		}
		ctx = c.Context
	}
}

// OutcomeOf returns what a layer has decided, given the context of a request that has come through [Layers] or [Rules].
// ok is false if there is no such layer, or it was not asked.
func OutcomeOf(ctx context.Context, layer string) (o Outcome, ok bool) {
	if c, check := findLayer(ctx, layer); c != nil {
		return c.outcome(check)
	}
	if c, ok := ctx.Value(ruledKey{}).(*ruled); ok {
		if i := slices.IndexFunc(c.Layers, func(l pawl.RuledLayer) bool { return l.Name == layer }); i >= 0 {
			return c.outcome(i), true
		}
	}
	return Outcome{}, false
}

// Settle is [pawl.Ticket.Settle] for a layer of [Layers], given the request's context. It works after the client has left.
// It does nothing for a layer that was not charged: one that was skipped, or in a dry run that would have refused.
// Under [Rules], it takes the name of a limit, or that of the attribute which is the cost of some.
func Settle(ctx context.Context, layer string, actual int64) error {
	rules, _ := ctx.Value(ruledKey{}).(*ruled)
	switch c, check := findLayer(ctx, layer); {
	case c == nil && rules != nil && rules.Settle == nil:
		return nil
	case c == nil && rules != nil:
		return rules.Settle(context.WithoutCancel(ctx), layer, actual)
	case c == nil:
		return fmt.Errorf("%w settlement: the request has not come through Layers with a layer %.40q", pawl.ErrInvalid, layer)
	case check < 0 || !c.ticket.Allowed && c.middleware.dryRun != nil:
		return nil
	default:
		return c.ticket.Settle(context.WithoutCancel(ctx), check, actual)
	}
}

type refusalKey struct{}

func withRefusal(r *http.Request, o Outcome) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), refusalKey{}, o))
}

// Refusal returns the outcome that has refused a request, given the context of the one that [OnRefusal] or [DryRun] gets.
func Refusal(ctx context.Context) (o Outcome, ok bool) {
	o, ok = ctx.Value(refusalKey{}).(Outcome)
	return o, ok
}
