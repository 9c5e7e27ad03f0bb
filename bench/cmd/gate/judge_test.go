package main

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pawl/pawl/bench/internal/suite"
	"github.com/pawl/pawl/internal/testkit/check"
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

func TestJudgeWatchesEveryUnit(t *testing.T) {
	results := func(unit string, value float64) suite.Results {
		var output []byte
		for i := range 10 {
			output = fmt.Appendf(output, "%s-2 1 %f %s\n", name, value*(1+float64(i)/1000), unit)
		}
		return check.Must(suite.Parse(output))
	}
	for _, c := range []struct {
		unit          string
		passes, fails float64
	}{
		{"p99-ns", 1.5, 100}, {"p99.9-ns", 1.5, 3}, {"growth-worst-ns", 0.1, 3}, {"peak-B", 1.5, 100}, {"B/key", 0.5, 1.2}, {"cpu-ns/task", 1.03, 1.2},
		{"permits/s", 2, 0.8}, {"admitted/op", 1, 0.5}, {"tasks/s", 1, 1.2}, {"unheard-of", 1, 1.2},
	} {
		_, fault := judge(name, results(c.unit, 1000), results(c.unit, 1000*c.passes))
		check.Is(t, fault, nil)
		_, fault = judge(name, results(c.unit, 1000), results(c.unit, 1000*c.fails))
		if fault == nil {
			t.Errorf("%v times the %s passes", c.fails, c.unit)
		}
	}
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
		check.Equal(t, "suspect", suspect, c.suspect)
		if c.fault == "" {
			check.Is(t, fault, nil)
		} else {
			check.Mentions(t, fault, c.fault, name)
		}
	}
}
