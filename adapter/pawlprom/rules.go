package pawlprom

import "github.com/prometheus/client_golang/prometheus"

// Rules returns the collector of the counts of each limit in a Set of the module rules. Its series follow each reload.
func Rules(name string, set interface {
	EachCount(func(limit, outcome string, count int64))
},
) prometheus.Collector {
	desc := prometheus.NewDesc("pawl_rules_decisions_total", "Requests that a limit has admitted or refused.", []string{"limit", "outcome"}, named("rules", name, set))
	return rulesCollector{desc, set.EachCount}
}

type rulesCollector struct {
	desc      *prometheus.Desc
	eachCount func(func(limit, outcome string, count int64))
}

func (c rulesCollector) Describe(to chan<- *prometheus.Desc) { to <- c.desc }

func (c rulesCollector) Collect(to chan<- prometheus.Metric) {
	c.eachCount(func(limit, outcome string, count int64) {
		to <- prometheus.MustNewConstMetric(c.desc, prometheus.CounterValue, float64(count), limit, outcome)
	})
}
