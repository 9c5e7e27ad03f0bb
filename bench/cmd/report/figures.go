package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/bench/internal/suite"
)

// figures turns samples into text.
type figures struct {
	results suite.Results
	// missing are the series that were asked for in vain.
	missing []suite.Series
}

type entry struct {
	label string
	value float64
}

func series(benchmark, impl, unit string) suite.Series {
	return suite.Series{Name: "Benchmark" + benchmark + "/impl=" + impl, Unit: unit}
}

func (f *figures) median(s suite.Series) float64 {
	if len(f.results[s]) == 0 {
		f.missing = append(f.missing, s)
		return 1
	}
	return suite.Median(f.results[s])
}

func isRate(unit string) bool { return strings.HasSuffix(unit, "/s") }

// rivals returns the peers that have a row's measure, the best first.
func (f *figures) rivals(r row) (rivals []entry) {
	// The peers of "pawl-ordered-2-workers" are those that end as it does, or else in "-ordered-2", in "-ordered", or in nothing.
	for job := strings.Split(r.ours, "-"); len(job) > 0 && len(rivals) == 0; job = job[:len(job)-1] {
		for impl, label := range peers {
			job[0] = impl
			if s := series(r.benchmark, strings.Join(job, "-"), r.unit); len(f.results[s]) > 0 {
				rivals = append(rivals, entry{label, f.median(s)})
			}
		}
	}
	slices.SortFunc(rivals, func(a, b entry) int { return cmp.Or(cmp.Compare(a.value, b.value), cmp.Compare(a.label, b.label)) })
	if isRate(r.unit) {
		slices.Reverse(rivals)
	}
	return rivals
}

const tableHead = "| Work | pawl | %s | pawl's lead |\n|---|--:|---|--:|\n"

func (f *figures) line(r row, mostRivals int) string {
	ours, rivals := f.median(series(r.benchmark, r.ours, r.unit)), f.rivals(r)
	var listed []string
	for _, rival := range rivals[:min(mostRivals, len(rivals))] {
		listed = append(listed, rival.label+" "+quantity(rival.value, r.unit))
	}
	lead := ""
	if len(rivals) > 0 && r.unit != pacedRate {
		ratio := rivals[0].value / ours
		if isRate(r.unit) {
			ratio = 1 / ratio
		}
		lead = digits(ratio, 2) + "x"
		if ratio < 0.995 {
			lead = "**loses: " + lead + "**"
		}
	}
	return fmt.Sprintf("| %s | %s | %s | %s |\n", r.work, quantity(ours, r.unit), strings.Join(listed, ", "), lead)
}

func (f *figures) table(s section) string {
	text := fmt.Sprintf(tableHead, "Peers")
	for _, r := range s.rows {
		text += f.line(r, len(peers))
	}
	return text
}

func (f *figures) headlines() string {
	text := fmt.Sprintf(tableHead, "Best peer")
	for _, part := range []headline{request, verb} {
		for _, section := range sections {
			for _, r := range section.rows {
				if r.headline == part {
					text += f.line(r, 1)
				}
			}
		}
	}
	return text
}

// quantity writes a value of a unit that counts seconds, bytes or events a second.
func quantity(value float64, unit string) string {
	if isRate(unit) {
		return fmt.Sprintf("%.0f/s", value)
	}
	names := []string{"B", "kB", "MB", "GB"}
	if strings.Contains(unit, "sec") {
		value, names = value*1e9, []string{"ns", "µs", "ms", "s"}
	}
	for len(names) > 1 && value >= 999.5 {
		value, names = value/1000, names[1:]
	}
	return digits(value, 3) + " " + names[0]
}

// digits rounds to so many significant digits, and writes no exponent.
func digits(value float64, count int) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', count, 64), 64) // It was just formatted.
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
