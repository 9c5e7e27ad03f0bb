package pawlprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl/inflight"
)

// InFlight returns the collector of the [inflight.Stats] of a limit on work in flight: a Limiter, a Keyed, or leases on Redis.
func InFlight(name string, gate interface{ Stats() inflight.Stats }) prometheus.Collector {
	labels := named("gate", name, gate)
	desc := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc("pawl_inflight_"+name, help, nil, labels)
	}
	var (
		limit     = desc("limit", "The most work that may be in flight now. Of several keys, the highest.")
		permits   = desc("permits", "Work in flight.")
		waiting   = desc("waiting_callers", "Callers in line.")
		refused   = desc("refused_total", "Requests that were refused, at once or from the line.")
		overloads = desc("overloads_total", "Work that was reported to have timed out or been pushed back.")
	)
	return prometheus.CollectorFunc(func(to chan<- prometheus.Metric) {
		s := gate.Stats()
		to <- prometheus.MustNewConstMetric(limit, prometheus.GaugeValue, float64(s.Limit))
		to <- prometheus.MustNewConstMetric(permits, prometheus.GaugeValue, float64(s.InFlight))
		to <- prometheus.MustNewConstMetric(waiting, prometheus.GaugeValue, float64(s.Waiting))
		to <- prometheus.MustNewConstMetric(refused, prometheus.CounterValue, float64(s.Refused))
		to <- prometheus.MustNewConstMetric(overloads, prometheus.CounterValue, float64(s.Overloads))
	})
}
