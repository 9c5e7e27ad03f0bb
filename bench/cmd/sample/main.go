// Sample runs the benchmarks in rounds, each in a process of its own, and writes the results for benchstat.
//
// Rounds interleave the implementations, so that a noisy spell falls on all of them. Separate processes keep
// one's heap and goroutines from slowing the next.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

func main() {
	pattern := flag.String("bench", "", "the benchmarks to run, as for go test; by default all but Scale")
	rounds := flag.Int("rounds", 6, "samples of each")
	duration := flag.Duration("time", 200*time.Millisecond, "least time of one sample")
	out := flag.String("out", "out/bench.txt", "the file to write")
	flag.Parse()
	log.SetFlags(0)
	if err := sample(*pattern, *rounds, *duration, *out); err != nil {
		log.Fatal(err)
	}
}

func sample(pattern string, rounds int, duration time.Duration, out string) error {
	binary, err := filepath.Abs(filepath.Join(filepath.Dir(out), "bench.test"))
	if err != nil {
		return err
	}
	if _, err := output("go", "test", "-c", "-o", binary, "."); err != nil {
		return err
	}
	listing, err := output(binary, "-names", "-test.run=^$", "-test.bench="+cmp.Or(pattern, "."))
	if err != nil {
		return err
	}
	names := slices.DeleteFunc(strings.Fields(listing), func(name string) bool {
		return !strings.Contains(name, "/impl=") || pattern == "" && strings.HasPrefix(name, "BenchmarkScale")
	})
	if len(names) == 0 {
		return fmt.Errorf("no benchmark matches %q", pattern)
	}
	var results strings.Builder
	start := time.Now()
	for round := range rounds {
		for i, name := range names {
			log.Printf("%4.0fs round %d/%d, %d/%d %s", time.Since(start).Seconds(), round+1, rounds, i+1, len(names), name)
			exactly := "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
			result, err := output(binary, "-test.run=^$", "-test.bench="+exactly, "-test.benchtime="+duration.String())
			if err != nil {
				return err
			}
			results.WriteString(result)
		}
	}
	return os.WriteFile(out, []byte(results.String()), 0o644)
}

func output(program string, args ...string) (string, error) {
	text, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, text)
	}
	return string(text), nil
}
