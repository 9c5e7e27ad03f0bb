package pawlprom_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlprom"
)

func Example() {
	clients, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerMinute(10), 10))
	if err != nil {
		log.Fatal(err)
	}
	gate := pawlprom.Observe("api", pawl.KeyedGate(clients))
	registry := prometheus.NewRegistry()
	registry.MustRegister(gate, pawlprom.Keys("api", clients))

	if _, err := gate.Decide(context.Background(), pawl.Request{Key: "ann", Cost: 3}); err != nil {
		log.Fatal(err)
	}
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(families[0].GetName(), families[0].GetMetric()[0].GetCounter().GetValue())
	// Output: pawl_gate_admitted_tokens_total 3
}
