// Package pawlprom has Prometheus collectors for pawl's gates, key tables, queues and executors.
//
//	gate := pawlprom.Observe("api", pawl.KeyedGate(clients)) // Ask this gate in place of the other.
//	prometheus.MustRegister(gate, pawlprom.Keys("api", clients), pawlprom.Executor("main", e))
//
// Each has a fixed set of series, told apart from its like by a label that holds its name. No key is ever a label.
// Only Observe adds to the cost of a decision: the others read, at each scrape, counts that are kept anyway.
//
// The constructors panic on a nil argument or an empty name. Registering two of a kind under one name fails.
package pawlprom
