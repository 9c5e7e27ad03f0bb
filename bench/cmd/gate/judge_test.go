package main

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pawl/pawl/bench/internal/suite"
	"github.com/pawl/pawl/internal/check"
)

const name = "BenchmarkAllow/impl=pawl"

// samples returns results whose times are spread evenly over nanos, give or take a part.
func samples(seed uint64, count int, nanos, part float64, allocs int) suite.Results {
	var output []byte
	for random := rand.New(rand.NewPCG(seed, 0)); count > 0; count-- {
		output = fmt.Appendf(output, "%s-2 1000 %f ns/op %d allocs/op\n", name, nanos*(1+part*(2*random.Float64()-1)), allocs)
	}
	return check.Must(suite.Parse(output))
}

func TestJudge(t *testing.T) {
	for _, c := range []struct {
		base, head suite.Results
		suspect    bool
		fault      string
	}{
		{samples(1, 40, 100, 0.2, 0), samples(2, 40, 100, 0.2, 0), false, ""},
		{samples(1, 40, 100, 0.2, 1), samples(2, 40, 70, 0.2, 0), false, ""},
		{samples(1, 40, 100, 0.2, 0), samples(2, 40, 120, 0.2, 0), false, "WORSE"},
		{samples(1, 40, 100, 0.01, 0), samples(2, 40, 108, 0.01, 0), true, ""}, // Significant, but small.
		{samples(1, 4, 100, 0.01, 0), samples(2, 4, 150, 0.01, 0), true, ""},   // Large, but on few samples.
		{samples(1, 10, 100, 0.2, 2), samples(2, 10, 100, 0.2, 3), false, "ALLOCATES"},
		{samples(1, 10, 100, 0.2, 0), nil, false, "MISSING"},
		{nil, nil, false, "MISSING"},
	} {
		suspect, fault := judge(name, c.base, c.head)
		if check.Equal(t, "suspect", suspect, c.suspect); c.fault == "" {
			check.Is(t, fault, nil)
		} else {
			check.Mentions(t, fault, c.fault, name)
		}
	}
}
