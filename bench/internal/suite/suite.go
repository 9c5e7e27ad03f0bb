// Package suite builds benchmarks and samples them, each in a process of its own, so that one's heap and goroutines do not slow the next.
package suite

import (
	"bytes"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Binary is the path of a package's compiled tests.
type Binary string

// Build compiles the tests of the package in dir. The same source gives the same bytes, wherever it lies.
func Build(dir, out string) (Binary, error) {
	path, err := filepath.Abs(out)
	if err == nil {
		_, err = Output("go", "test", "-C", dir, "-c", "-trimpath", "-o", path, ".")
	}
	return Binary(path), err
}

// Names lists the benchmarks whose full names match want, and not skip, down to their implementations.
func (b Binary) Names(want, skip *regexp.Regexp) ([]string, error) {
	listing, err := Output(string(b), "-names", "-test.run=^$", "-test.bench=.")
	return slices.DeleteFunc(strings.Fields(string(listing)), func(name string) bool {
		return !strings.Contains(name, "/impl=") || !want.MatchString(name) || skip != nil && skip.MatchString(name)
	}), err
}

// Sample runs one benchmark once, and adds its output to results.
func (b Binary) Sample(name string, least time.Duration, results *bytes.Buffer) error {
	exactly := "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
	text, err := Output(string(b), "-test.run=^$", "-test.bench="+exactly, "-test.benchtime="+least.String())
	results.Write(text)
	return err
}

var start = time.Now()

// Rounds calls sample for every name in each round, and logs its progress. A noisy spell so falls on all alike.
func Rounds(rounds int, names []string, sample func(round int, name string) error) error {
	for round := range rounds {
		for i, name := range names {
			log.Printf("%4.0fs round %d/%d, %d/%d %s", time.Since(start).Seconds(), round+1, rounds, i+1, len(names), name)
			if err := sample(round, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Output runs a program. Its error has all that the program wrote.
func Output(program string, args ...string) ([]byte, error) {
	text, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, text)
	}
	return text, nil
}
