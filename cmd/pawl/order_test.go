package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// More lines than the sort holds in memory.
const manyLines = 140_000

func TestOrderAndFilesNeverChangeTheResult(t *testing.T) {
	scratch := t.TempDir()
	rules := file(t, "limits: [{name: each, key: client, policy: 30/min burst 10}, {name: all, key: path, policy: 60/s}]")
	lines := slices.Collect(strings.Lines(string(busyLog("access", manyLines, 1000)))) // Each second has 500.
	result := func(log string, paths ...string) string {
		r := report(t, log, append([]string{"-rules", rules}, paths...)...)
		check.Equal(t, "both limits refuse", r.Limits[0].Refused > 1000 && r.Limits[1].Refused > 1000, true)
		return fmt.Sprint(r.From, r.To, r.Requests, r.Result, r.Timeline)
	}
	want := result(strings.Join(lines, ""))
	rand.New(rand.NewPCG(1, 2)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
	paths := []string{file(t, gzipped(strings.Join(lines[:1000], ""))), file(t, ""), "-", file(t, strings.Join(lines[2000:], ""))}
	t.Setenv("TMPDIR", scratch)
	check.Equal(t, "shuffled into several files", result(strings.Join(lines[1000:2000], ""), paths...), want)
	check.Equal(t, "files left behind", len(check.Must(os.ReadDir(scratch))), 0)
}

func TestLogsOfSeveralFormatsAreMerged(t *testing.T) {
	r := report(t, combinedLine, "-policy", "1/min", file(t, "time,client\n2026-03-02T09:00:04Z,192.0.2.7\nsoon,a\n"), "-")
	check.Equal(t, "admitted, refused and formats", fmt.Sprint(r.Admitted, r.Refused, " ", r.Format), "1 1 CSV; nginx or Apache")
	check.Equal(t, "the log of the unreadable line", filepath.Base(r.UnreadableLines[0].Log), "file")
}

func TestSortThatCannotWriteNamesTheCause(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(file(t, ""), "below a file"))
	status, out, complaint := command(string(busyLog("csv", 3*manyLines, 10)), "replay", "-policy", "1/s")
	check.Equal(t, out+complaint, status, 1)
	mentions(t, complaint, "TMPDIR", "not a directory")
}
