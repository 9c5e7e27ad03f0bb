// Report runs every benchmark, and rewrites the figures and charts of the manual from that one run. It runs in the bench folder.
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
	flag.Parse()
	log.SetFlags(0)
	if !*redraw {
		if err := measure(); err != nil {
			log.Fatal(err)
		}
	}
	if err := write(); err != nil {
		log.Fatal(err)
	}
}

func measure() error {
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
	names, err := binary.Names(regexp.MustCompile(""), regexp.MustCompile("^BenchmarkCores"))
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

func write() error {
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
	all, headlines, charts := f.tables(), f.headlines(), f.charts()
	if len(f.missing) > 0 {
		return fmt.Errorf("no samples of %v", f.missing)
	}
	errs := []error{
		splice("../docs/benchmarks.md", fmt.Sprintf("Measured on %s.\n%s", machine, all)),
		splice("../README.md", headlines),
	}
	for _, c := range charts {
		errs = append(errs, c.save("../docs/charts"))
	}
	return errors.Join(errs...)
}

// splice replaces what lies between the marks in a file.
func splice(path, text string) error {
	const begin, end = "<!-- make bench-report writes from here -->\n", "<!-- to here -->\n"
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
