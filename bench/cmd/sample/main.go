// Sample runs the benchmarks in interleaved rounds, and writes the results for benchstat.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/pawl/pawl/bench/internal/suite"
)

// Unless they are asked for, benchmarks that take many seconds get the fewest samples that can show a significant difference.
const longRounds = 4

var long = regexp.MustCompile("^Benchmark(Pace1M|Fire1M|Keyed1M)")

func main() {
	pattern := flag.String("bench", "", "a regular expression for the full names to run; by default all but Scale and Cores")
	rounds := flag.Int("rounds", 6, "samples of each")
	least := flag.Duration("time", 100*time.Millisecond, "least time of one sample")
	out := flag.String("out", "out/bench.txt", "the file to write")
	flag.Parse()
	log.SetFlags(0)
	if err := sample(*pattern, *rounds, *least, *out); err != nil {
		log.Fatal(err)
	}
}

func sample(pattern string, rounds int, least time.Duration, out string) error {
	want, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	var skip *regexp.Regexp
	if pattern == "" {
		skip = regexp.MustCompile("^Benchmark(Scale|Cores)")
	}
	binary, err := suite.Build(".", filepath.Join(filepath.Dir(out), "bench.test"))
	if err != nil {
		return err
	}
	names, err := binary.Names(want, skip)
	if err != nil {
		return err
	}
	if len(names) == 0 {
		return fmt.Errorf("no benchmark matches %q", pattern)
	}
	var results bytes.Buffer
	if err := suite.Rounds(rounds, names, func(round int, name string) error {
		if pattern == "" && round >= longRounds && long.MatchString(name) {
			return nil
		}
		return binary.Sample(name, least, &results)
	}); err != nil {
		return err
	}
	return os.WriteFile(out, results.Bytes(), 0o644)
}
