package pawlhttp

import (
	"context"

	"github.com/pawl/pawl/pipeline"
)

// Outcome is what one limit has made of a request.
type Outcome = pipeline.Outcome

// OutcomeOf returns what a limit has decided, given the context of a request that has come through [Middleware], [Layers] or [Rules].
// ok is false if there is no such limit, or it was not asked.
func OutcomeOf(ctx context.Context, layer string) (o Outcome, ok bool) {
	return pipeline.OutcomeOf(ctx, layer)
}

// Settle corrects a request's cost at a limit, given its context, as [pipeline.Settle] describes.
// It takes the name of a layer or of a rule's limit, or that of the attribute which is the cost of some.
func Settle(ctx context.Context, layer string, actual int64) error {
	return pipeline.Settle(ctx, layer, actual)
}

// Refusal returns the outcome that has refused a request, given the context of the one that [OnRefusal] or [DryRun] gets.
func Refusal(ctx context.Context) (o Outcome, ok bool) { return pipeline.Refusal(ctx) }
