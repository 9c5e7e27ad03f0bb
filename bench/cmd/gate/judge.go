package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/perf/benchmath"

	"github.com/pawl/pawl/bench/internal/suite"
)

const (
	// A cost fails if it has grown by more than tolerance, with a p-value below alpha. Growth above suspicion earns more samples.
	tolerance, suspicion = 1.10, 1.05
	// Percentiles and peaks vary more.
	tailTolerance = 2
	// alpha is strict because dozens of series are each tested after every stage.
	alpha = 0.001
)

// worsening returns the factor by which a measure has become worse, given the factor by which it has grown, and how much of that passes.
// Every unit counts, so that a new one cannot go unwatched.
func worsening(unit string, growth float64) (factor, tolerated float64) {
	switch {
	case unit == "admitted/op" || unit == "tasks/s": // These show that the same work was done.
		return max(growth, 1/growth), tolerance
	case strings.HasSuffix(unit, "/s"):
		return 1 / growth, tolerance
	case tail.MatchString(unit):
		return growth, tailTolerance
	}
	return growth, tolerance
}

var tail = regexp.MustCompile(`\bp[\d.]+-|worst|peak`)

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
		case series.Unit != "allocs/op":
			growth, tolerated := worsening(series.Unit, growth(before, after))
			if test := benchmath.AssumeNothing.Compare(suite.Sample(before), suite.Sample(after)); growth > tolerated && test.P < alpha {
				return false, fmt.Errorf("WORSE %s: %s %+.0f%% (%v)", name, series.Unit, 100*(growth-1), test)
			}
			suspect = suspect || growth > tolerated*suspicion/tolerance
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
		ratios[i] = 1
		if after[i] != before[i] { // Both may be 0.
			ratios[i] = after[i] / before[i]
		}
	}
	return suite.Median(ratios)
}
