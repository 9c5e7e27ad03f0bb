package recipes

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestMeasureExportsTheCounts(t *testing.T) {
	set, _ := load(twoADay)
	reader := metric.NewManualReader()
	check.Is(t, Measure(metric.NewMeterProvider(metric.WithReader(reader)).Meter("test"), set), nil)
	handler := pawlhttp.Rules(set)(http.NotFoundHandler())
	for _, want := range [][2]int64{{1, 0}, {2, 0}, {2, 1}} {
		handler.ServeHTTP(httptest.NewRecorder(), newGet(t.Context(), "/"))
		var all metricdata.ResourceMetrics
		check.Is(t, reader.Collect(t.Context(), &all), nil)
		got := map[string]int64{}
		for _, point := range all.ScopeMetrics[0].Metrics[0].Data.(metricdata.Sum[int64]).DataPoints {
			got[point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
		}
		check.Equal(t, "allowed and refused", [2]int64{got["limit=rate,outcome=allowed"], got["limit=rate,outcome=refused"]}, want)
	}
}

func TestTraceRefusalAddsAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, _ := load("limits: {name: rate, key: header.authorization, policy: 1/min}")
		spans := tracetest.NewSpanRecorder()
		tracer := trace.NewTracerProvider(trace.WithSpanProcessor(spans)).Tracer("test")
		handler := pawlhttp.Rules(set, TraceRefusal())(http.NotFoundHandler())
		for _, want := range []int{404, 429} {
			ctx, span := tracer.Start(t.Context(), "request")
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, newGet(ctx, "/", "Authorization", "Bearer secret"))
			span.End()
			check.Equal(t, "status", w.Code, want)
		}
		check.Equal(t, "events of the admitted", len(spans.Ended()[0].Events()), 0)
		refusal := spans.Ended()[1].Events()[0]
		check.Equal(t, "name", refusal.Name, "pawl.refused")
		check.Equal(t, "attributes", len(refusal.Attributes), 2)
		check.Equal(t, "limit", refusal.Attributes[0].Value.AsString(), "rate")
		check.Equal(t, "seconds", int(refusal.Attributes[1].Value.AsFloat64()), 60)
	})
}
