package suite

import (
	"bytes"
	"regexp"
	"slices"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// Series names one measure of one benchmark. Its unit is as benchfmt tidies it: seconds in place of nanoseconds.
type Series struct{ Name, Unit string }

// Results has the samples of each series, in the order in which they were taken.
type Results map[Series][]float64

var procsSuffix = regexp.MustCompile(`-\d+$`)

// Parse reads the output of benchmarks.
func Parse(output []byte) (Results, error) {
	results, reader := Results{}, benchfmt.NewReader(bytes.NewReader(output), "results")
	for reader.Scan() {
		if r, ok := reader.Result().(*benchfmt.Result); ok {
			for _, v := range r.Values {
				s := Series{"Benchmark" + procsSuffix.ReplaceAllString(r.Name.String(), ""), v.Unit}
				results[s] = append(results[s], v.Value)
			}
		}
	}
	return results, reader.Err()
}

// Sample copies values, which benchmath would sort in place.
func Sample(values []float64) *benchmath.Sample {
	return benchmath.NewSample(slices.Clone(values), &benchmath.DefaultThresholds)
}

// Median needs at least one value.
func Median(values []float64) float64 {
	return benchmath.AssumeNothing.Summary(Sample(values), 0.95).Center
}
