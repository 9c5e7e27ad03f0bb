// Report runs every benchmark, and rewrites the figures and charts of the manual from that one run. It runs in the bench folder.
//
// With -sections, it runs and rewrites only those sections, and leaves the README and the charts.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/pawl/pawl/bench/internal/suite"
)

const (
	rounds, scaleRounds = 7, 3
	sampleTime          = 300 * time.Millisecond
	samplesFile         = "out/report.txt"
	// scan is among the tests of the package that has the kernels.
	scan = "BenchmarkIdle"
)

func main() {
	redraw := flag.Bool("redraw", false, "use the samples of the last run")
	only := flag.String("sections", "", "the titles of the sections to rewrite, separated by commas")
	flag.Parse()
	log.SetFlags(0)
	chosen, benchmarks, err := choose(*only)
	if err != nil {
		log.Fatal(err)
	}
	if !*redraw {
		if err := measure(benchmarks); err != nil {
			log.Fatal(err)
		}
	}
	if err := write(chosen); err != nil {
		log.Fatal(err)
	}
}

// choose returns the sections of some titles, or all for none, and what selects their benchmarks.
func choose(titles string) (chosen []section, benchmarks *regexp.Regexp, _ error) {
	if titles == "" {
		return sections, regexp.MustCompile(""), nil
	}
	var names []string
	for title := range strings.SplitSeq(titles, ",") {
		i := slices.IndexFunc(sections, func(s section) bool { return s.title == strings.TrimSpace(title) })
		if i < 0 {
			return nil, nil, fmt.Errorf("no section has the title %q", title)
		}
		chosen = append(chosen, sections[i])
		for _, r := range sections[i].rows {
			names = append(names, regexp.QuoteMeta(r.benchmark))
		}
	}
	return chosen, regexp.MustCompile("^Benchmark(" + strings.Join(names, "|") + ")/impl="), nil
}

func measure(benchmarks *regexp.Regexp) error {
	server, err := suite.Output("redis-server", "--version")
	if err != nil {
		return err
	}
	binary, err := suite.Build(".", "out/bench.test")
	if err != nil {
		return err
	}
	kernels, err := suite.Build("../internal/vector", "out/vector.test")
	if err != nil {
		return err
	}
	names, err := binary.Names(benchmarks, regexp.MustCompile("^BenchmarkCores"))
	if err != nil {
		return err
	}
	var output bytes.Buffer
	fmt.Fprintf(&output, "machine: %s (family %d, model %d), %d logical cores, %s/%s, %s, Redis %s\n",
		cpuid.CPU.BrandName, cpuid.CPU.Family, cpuid.CPU.Model, runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version(),
		regexp.MustCompile(`\d+\.\d+\.\d+`).Find(server))
	err = suite.Rounds(rounds, append(names, scan), func(round int, name string) error {
		switch {
		case name == scan:
			return kernels.Sample(name, sampleTime, &output)
		case round >= scaleRounds && strings.HasPrefix(name, "BenchmarkScale"):
			return nil
		}
		return binary.Sample(name, sampleTime, &output)
	})
	return errors.Join(err, os.WriteFile(samplesFile, output.Bytes(), 0o644))
}

func write(chosen []section) error {
	output, err := os.ReadFile(samplesFile)
	if err != nil {
		return err
	}
	results, err := suite.Parse(output)
	if err != nil {
		return err
	}
	machine, _, _ := strings.Cut(strings.TrimPrefix(string(output), "machine: "), "\n")
	f := &figures{results: results}
	var tables []string
	for _, s := range chosen {
		tables = append(tables, fmt.Sprintf("Measured on %s.\n\n%s", machine, f.table(s)))
	}
	var headlines string
	var charts []chart
	if len(chosen) == len(sections) {
		headlines, charts = f.headlines(), f.charts()
	}
	if len(f.missing) > 0 {
		return fmt.Errorf("no samples of %v", f.missing)
	}
	var errs []error
	for i, s := range chosen {
		errs = append(errs, splice("../docs/benchmarks.md", "### "+s.title+"\n", "##", tables[i]))
	}
	if headlines != "" {
		errs = append(errs, splice("../README.md", "<!-- make bench-report writes from here -->\n", "<!-- to here -->\n", headlines))
	}
	for _, c := range charts {
		errs = append(errs, c.save("../docs/charts"))
	}
	return errors.Join(errs...)
}

// splice replaces what lies between the marks in a file.
func splice(path, begin, end, text string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(old), begin)
	_, after, marked := strings.Cut(rest, end)
	if !marked {
		return fmt.Errorf("%s lacks the lines %q and %q", path, begin, end)
	}
	return os.WriteFile(path, []byte(before+begin+"\n"+text+"\n"+end+after), 0o644)
}
