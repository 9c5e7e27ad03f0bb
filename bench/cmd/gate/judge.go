package main

import (
	"fmt"
	"slices"

	"golang.org/x/perf/benchmath"

	"github.com/pawl/pawl/bench/internal/suite"
)

const (
	// A cost fails if it has grown by more than tolerance, with a p-value below alpha. Growth above suspicion earns more samples.
	tolerance, suspicion = 1.10, 1.05
	// alpha is strict because dozens of series are each tested after every stage.
	alpha = 0.001
)

// costs are the units in which more is worse.
var costs = []string{"sec/op", "cpu-sec/task", "cpu-sec/timer", "B/key", "B/timer"}

// judge returns the regression of a benchmark, or whether more samples might show one.
func judge(name string, base, head suite.Results) (suspect bool, fault error) {
	measured := false
	for series, before := range base {
		if series.Name != name {
			continue
		}
		measured = true
		switch after := head[series]; {
		case len(after) != len(before):
			return false, fmt.Errorf("MISSING %s: %d of %d samples of %s", name, len(after), len(before), series.Unit)
		case series.Unit == "allocs/op" && slices.Min(after) > slices.Max(before):
			return false, fmt.Errorf("ALLOCATES %s: %v allocs/op, up from %v", name, slices.Min(after), slices.Max(before))
		case slices.Contains(costs, series.Unit):
			growth := growth(before, after)
			if test := benchmath.AssumeNothing.Compare(suite.Sample(before), suite.Sample(after)); growth > tolerance && test.P < alpha {
				return false, fmt.Errorf("WORSE %s: %s %+.0f%% (%v)", name, series.Unit, 100*(growth-1), test)
			}
			suspect = suspect || growth > suspicion
		}
	}
	if !measured {
		return false, fmt.Errorf("MISSING %s: the base gave no result", name)
	}
	return suspect, nil
}

// growth is the median ratio within a pair, which a slow drift of the machine does not move.
func growth(before, after []float64) float64 {
	ratios := make([]float64, len(before))
	for i := range ratios {
		ratios[i] = after[i] / before[i]
	}
	return suite.Median(ratios)
}
