package recipes

import (
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/rules"
)

// Measure exports the count of each outcome at each limit. It reads them at each collection, and costs a request nothing.
func Measure(meter metric.Meter, set *rules.Set) error {
	_, err := meter.Int64ObservableCounter("pawl.rules.decisions", metric.WithUnit("{request}"),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			set.EachCount(func(limit, outcome string, count int64) {
				o.Observe(count, metric.WithAttributes(attribute.String("limit", limit), attribute.String("outcome", outcome)))
			})
			return nil
		}))
	return err
}

// TraceRefusal adds an event to the span of a refused request. It leaves out the key, which can be a credential.
func TraceRefusal() pawlhttp.Option {
	return pawlhttp.OnRefusal(func(w http.ResponseWriter, r *http.Request, d pawl.Decision) {
		refusal, _ := pawlhttp.Refusal(r.Context())
		trace.SpanFromContext(r.Context()).AddEvent("pawl.refused", trace.WithAttributes(
			attribute.String("pawl.limit", refusal.Name), attribute.Float64("pawl.retry_after", d.RetryAfter.Seconds())))
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	})
}
