package pawlprom

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl"
)

// Gate is a gate that counts its decisions, and the collector of those counts.
type Gate interface {
	pawl.Gate
	prometheus.Collector
}

// Observe returns a gate that asks g. It has the method Policy if g does. Calls that go to g directly are not counted.
//
// It waits, queues and joins exactly as g does. A wait counts once, as [pawl.Hooks] describes.
func Observe(name string, g pawl.Gate) Gate {
	labels := named("gate", name, g)
	counter := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: "pawl_gate_" + name, Help: help, ConstLabels: labels}
	}
	decisions := prometheus.NewCounterVec(counter("decisions_total", "Requests to the gate, by their outcome."), []string{"outcome"})
	outcome := decisions.WithLabelValues
	o := &observed{
		allowed: outcome("allowed"), delayed: outcome("delayed"), refused: outcome("refused"),
		never: outcome("never"), full: outcome("full"), untracked: outcome("untracked"), failed: outcome("error"),
		tokens: prometheus.NewCounter(counter("admitted_tokens_total", "Cost of the requests that were admitted.")),
		delay:  prometheus.NewCounter(counter("delay_seconds_total", "Sum of the delays of permits that were waited for or booked ahead.")),
	}
	degraded := prometheus.NewCounterVec(counter("degraded_total", "Decisions that the limit's store did not make, by their outcome."), []string{"outcome"})
	o.degradedAllowed, o.degradedRefused = degraded.WithLabelValues("allowed"), degraded.WithLabelValues("refused")
	o.collectors = collectors{decisions, degraded, o.tokens, o.delay}
	o.Gate = pawl.Wrap(g, pawl.Hooks{Observe: o.count})
	if _, ok := pawl.PolicyOf(g); ok {
		return observedWithPolicy{o}
	}
	return o
}

type observedWithPolicy struct{ *observed }

func (o observedWithPolicy) Policy() pawl.Policy {
	p, _ := pawl.PolicyOf(o.Gate)
	return p
}

type observed struct {
	collectors
	pawl.Gate
	allowed, delayed, refused, never, full, untracked, failed prometheus.Counter
	degradedAllowed, degradedRefused                          prometheus.Counter
	tokens, delay                                             prometheus.Counter
}

// Unwrap lets those who wait see through to the gate.
func (o *observed) Unwrap() (pawl.Gate, pawl.Hooks) { return o.Gate, pawl.Hooks{} }

func (o *observed) count(_ context.Context, r pawl.Request, d pawl.Decision, err error) {
	switch {
	case err != nil:
		o.failed.Inc()
	case d.Allowed && d.Full:
		o.untracked.Inc()
	case d.Allowed && d.Delay > 0:
		o.delayed.Inc()
		o.delay.Add(d.Delay.Seconds())
	case d.Allowed:
		o.allowed.Inc()
	case d.Never:
		o.never.Inc()
	case d.Full:
		o.full.Inc()
	default:
		o.refused.Inc()
	}
	if d.Degraded && d.Allowed {
		o.degradedAllowed.Inc()
	} else if d.Degraded {
		o.degradedRefused.Inc()
	}
	if err == nil && d.Allowed {
		o.tokens.Add(float64(max(r.Cost, 1)))
	}
}

type collectors []prometheus.Collector

func (cs collectors) Describe(to chan<- *prometheus.Desc) {
	for _, c := range cs {
		c.Describe(to)
	}
}

func (cs collectors) Collect(to chan<- prometheus.Metric) {
	for _, c := range cs {
		c.Collect(to)
	}
}

// Keys returns the collector of the number of keys in a table.
func Keys[K comparable](name string, k *pawl.Keyed[K]) prometheus.Collector {
	return prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "pawl_table_keys", Help: "Keys that the table holds.", ConstLabels: named("table", name, k)},
		func() float64 { return float64(k.Len()) },
	)
}
