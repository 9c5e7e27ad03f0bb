// Gate compares the benchmarks of the working tree with those of another commit, and fails on a regression.
// It runs in the bench folder, and leaves the samples in out/base.txt and out/head.txt.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl/bench/internal/suite"
)

const (
	// Every benchmark gets one stage of rounds. One that looks slower gets more, until it is cleared or convicted.
	stageRounds, maxStages = 10, 8
	sampleTime             = 100 * time.Millisecond
)

// slow are left out unless they are asked for.
var slow = regexp.MustCompile("^Benchmark(Scale|Cores|Pace1M|Fire1M|Redis|Wait|MapPaced|LoneTimer)")

func main() {
	ref := flag.String("base", "", "the commit to compare with")
	pattern := flag.String("bench", "", "a regular expression for the full names to run; by default pawl's quick ones")
	flag.Parse()
	log.SetFlags(0)
	if err := gate(*ref, *pattern); err != nil {
		log.Fatal(err)
	}
	fmt.Println("no regression")
}

// version is one side of the comparison.
type version struct {
	binary suite.Binary
	names  []string
	output bytes.Buffer
}

func gate(ref, pattern string) error {
	want, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	base, head, err := buildBoth(ref)
	if err != nil {
		return err
	}
	var faults []error
	var names []string
	for _, name := range base.names {
		if !slices.Contains(head.names, name) {
			faults = append(faults, fmt.Errorf("MISSING %s", name))
		} else if strings.Contains(name, "/impl=pawl") && want.MatchString(name) && (pattern != "" || !slow.MatchString(name)) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return errors.Join(append(faults, fmt.Errorf("no benchmark of both versions matches %q", pattern))...)
	}
	found, err := measure(base, head, names)
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile("out/base.txt", base.output.Bytes(), 0o644), os.WriteFile("out/head.txt", head.output.Bytes(), 0o644)); err != nil {
		return err
	}
	table, err := suite.Output("go", "tool", "benchstat", "-filter", "-.unit:admitted/op", "base=out/base.txt", "head=out/head.txt")
	fmt.Printf("%s\n", table)
	return errors.Join(append(append(faults, found...), err)...)
}

func buildBoth(ref string) (base, head *version, err error) {
	if ref == "" {
		return nil, nil, errors.New("name the commit to compare with: make bench-compare BASE=main")
	}
	dir, err := os.MkdirTemp("", "pawl-base")
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	archive := filepath.Join(dir, "base.tar")
	if _, err := suite.Output("git", "-C", "..", "archive", "-o", archive, "--end-of-options", ref); err != nil {
		return nil, nil, err
	}
	if _, err := suite.Output("tar", "-xf", archive, "-C", dir); err != nil {
		return nil, nil, err
	}
	base, err = build(filepath.Join(dir, "bench"), "out/base.test")
	if err != nil {
		return nil, nil, err
	}
	head, err = build(".", "out/head.test")
	return base, head, err
}

func build(dir, out string) (v *version, err error) {
	v = new(version)
	v.binary, err = suite.Build(dir, out)
	if err == nil {
		v.names, err = v.binary.Names(regexp.MustCompile(""), nil)
	}
	return v, err
}

// measure takes samples in pairs, and alternates which version goes first.
func measure(base, head *version, names []string) (faults []error, err error) {
	both := [2]*version{base, head}
	for stage := 1; len(names) > 0; stage++ {
		err := suite.Rounds(stageRounds, names, func(round int, name string) error {
			first, second := both[round%2], both[1-round%2]
			return errors.Join(first.binary.Sample(name, sampleTime, &first.output), second.binary.Sample(name, sampleTime, &second.output))
		})
		before, baseErr := suite.Parse(base.output.Bytes())
		after, headErr := suite.Parse(head.output.Bytes())
		if err := errors.Join(err, baseErr, headErr); err != nil {
			return nil, err
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			suspect, fault := judge(name, before, after)
			if fault != nil {
				faults = append(faults, fault)
			}
			return fault != nil || !suspect || stage == maxStages
		})
	}
	return faults, nil
}
