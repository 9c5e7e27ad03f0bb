package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
	"github.com/pawl/pawl/internal/testkit/check"
)

func command(input string, args ...string) (status int, out, complaint string) {
	var stdout, stderr strings.Builder
	status = run(args, streams{strings.NewReader(input), &stdout, &stderr})
	return status, stdout.String(), stderr.String()
}

func report(t *testing.T, log string, args ...string) (r replay.Report) {
	t.Helper()
	status, out, complaint := command(log, append([]string{"replay", "-json"}, args...)...)
	check.Equal(t, complaint, status, 0)
	check.Is(t, json.Unmarshal([]byte(out), &r), nil)
	return r
}

func file(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	check.Is(t, os.WriteFile(path, []byte(text), 0o600), nil)
	return path
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	check.Mentions(t, errors.New(text), words...)
}

func TestReplayGivesTheCountsOfANaiveModel(t *testing.T) {
	type line struct{ at, client, cost int64 } // The time is in milliseconds.
	random, log := rand.New(rand.NewPCG(1, 2)), "time,client,tokens\n"
	var lines []line
	var now int64
	for i := range int64(30_000) { // No two have one time.
		now += 50 + random.Int64N(7)*50
		l := line{1e6 + now + i%50, random.Int64N(1 + random.Int64N(3000)), 1 + random.Int64N(9)}
		lines = append(lines, l)
	}
	for _, i := range random.Perm(len(lines)) {
		log += fmt.Sprintf("%d.%03d,c%d,%d\n", lines[i].at/1000, lines[i].at%1000, lines[i].client, lines[i].cost)
	}
	// A client regains a token in 200 s, and holds 2. All share 1,200 tokens in each minute.
	fullAt, used, admitted := map[int64]int64{}, map[int64]int64{}, int64(0)
	for _, l := range lines {
		if next := max(fullAt[l.client], l.at) + 200_000; next-l.at <= 400_000 && used[l.at/60_000]+l.cost <= 1200 {
			fullAt[l.client], used[l.at/60_000], admitted = next, used[l.at/60_000]+l.cost, admitted+1
		}
	}
	r := report(t, log, "-rules", file(t, "limits: [{name: a, key: client, policy: 1/200s burst 2}, {name: b, cost: tokens, policy: fixed-window 1200/min}]"))
	check.Equal(t, "requests and admitted", fmt.Sprint(r.Requests, r.Admitted), fmt.Sprint(len(lines), admitted))
	check.Equal(t, "both limits refuse", r.Limits[0].Refused > 100 && r.Limits[1].Refused > 100 && r.Limits[0].Refused+r.Limits[1].Refused == r.Refused, true)
	var requests, refused int64
	for _, step := range r.Timeline {
		requests, refused = requests+step.Requests, refused+step.Refused
	}
	check.Equal(t, "the timeline", fmt.Sprint(requests, refused, r.StepSeconds), fmt.Sprint(r.Requests, r.Refused, 60))
}

const cleanCSV = `time,client,path,bytes
2026-03-02T09:00:00Z,192.0.2.1,/a,5
2026-03-02T09:00:30Z,192.0.2.1,/b?q=1,5
2026-03-02T09:00:25Z,192.0.2.1,/%62,7
2026-03-02T09:01:00Z,192.0.2.2,/b,6
`

func gzipped(text string) string {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	check.Must(io.WriteString(w, text))
	check.Must(0, w.Close())
	return data.String()
}

func savedAs() map[string]string {
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanCSV) }
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + edit(",", "\t", "\n", "\r\n"))) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	all := map[string]string{
		"gzip": gzipped(cleanCSV), "a mark and CRLF": "\ufeff" + edit("\n", "\r\n"), "UTF-16 and tabs": string(wide),
		"semicolons":                       "sep=;\n" + edit(",", ";", "5\n", "5,00\n"),
		"a title":                          "Requests by client, time, and path,\n,,,\n" + edit("time,client", " Time , CLIENT", "\n", ",,\n,,,\n\n"),
		"a title that looks like a header": "sorted by,time\nrows,2\n" + cleanCSV,
		"quotes":                           `"` + strings.TrimSuffix(edit(",", `", "`, "\n", "\"\n\""), `"`),
		"other zones":                      edit("T09:", " 10:", "Z", "+01:00"), "no zone": edit("T09", " 09", "Z", ""),
	}
	for i, line := range strings.Split(strings.TrimSpace(cleanCSV), "\n")[1:] {
		f := strings.Split(line, ",")
		at := check.Must(time.Parse(time.RFC3339, f[0]))
		access := fmt.Sprintf(`%s - a [b [%s] "GET %s HTTP/1.1" 200 %s`, f[1], at.In(time.FixedZone("", -3600)).Format("02/Jan/2006:15:04:05 -0700"), f[2], f[3])
		all["common"] += access + "\n"
		all["combined, with a host"] += "a.test:80 " + access + ` "-" "say \"hi\""` + "\r\n"
		all["an identity"] += "a.test " + strings.Replace(access, "- a [b", "bob -", 1) + "\n"
		all["syslog"] += "Jan 12 12:00:00 web1 nginx: " + access + "\n"
		all["joined in other orders"] += []string{"bytes,Time,client,path\n" + f[3] + "," + strings.Join(f[:3], ","), "time,client,path,bytes\n" + line}[i%2] + "\n"
		all["JSON Lines"] += fmt.Sprintf(`{"Time": %v, "client": %q, "path": %q, "bytes": %s, "x": {"y": [1]}}`+"\n\n", []int64{at.Unix(), at.UnixMilli(), at.UnixMicro(), at.UnixNano()}[i], f[1], f[2], f[3])
		all["joined files"] += gzipped("\ufefftime,client,path,bytes\n" + line + "\n")
	}
	return all
}

func TestTitleAboveTimesThatCountFromZero(t *testing.T) {
	const log = "time,client\n0,a\n1,a\n2,a\n"
	for _, title := range []string{"", "Load test\n", "sorted by,time\n", strings.Repeat("|\n", 25)} {
		got := report(t, title+log, "-policy", "2/h")
		check.Same(t, "requests and admitted below "+title, []int64{got.Requests, got.Admitted}, 3, 2)
	}
}

func TestEveryWayOfSavingALogReadsTheSame(t *testing.T) {
	args := []string{"-policy", "10/h", "-key", "client, path", "-cost", "bytes"}
	want := report(t, cleanCSV, args...)
	check.Same(t, "keys", want.Keys, replay.Key{Limit: "policy", Key: "192.0.2.1|/b", Refused: 1, AtMost: 1})
	for name, log := range savedAs() {
		got := report(t, log, args...)
		got.Format, got.Fields, got.Notes = want.Format, want.Fields, want.Notes
		check.Equal(t, name, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestUnreadableLinesAreCountedAndShown(t *testing.T) {
	r := report(t, cleanCSV+"yesterday,a,/,1\n1,a,/,1,200\n1,a\"b,/,1\n2026-03-02T09:02:00Z,a,/,1.200\n1,\"open\nand on\n", "-policy", "10/h", "-cost", "bytes")
	check.Equal(t, "requests and unreadable lines", fmt.Sprint(r.Requests, r.Unreadable), "4 6")
	mentions(t, fmt.Sprint(r.UnreadableLines), " 6 the time", " 7 it has 5 fields", " 8 bare", " 9 invalid request: the cost", " 10 ", "next 1 line ")
}

func TestNoLineIsLostInSilence(t *testing.T) {
	r := report(t, "1,a\ntime,client\n2,\"b\n3,c\n4,d\"\n", "-policy", "1/s")
	mentions(t, fmt.Sprint(r.UnreadableLines, r.Notes), "above the header", "stray quote", "line 3", "1970")
	const request = ` - - [02/Mar/2026:09:00:00 +0000] "GET / HTTP/1.1" 200 1` + "\n"
	r = report(t, "192.0.2.1"+request+"192.0.2.1, 10.0.0.1"+request, "-policy", "1/s")
	check.Same(t, "keys, with a list of addresses", r.Keys, replay.Key{Limit: "policy", Key: "192.0.2.1", Refused: 1, AtMost: 1})
	mentions(t, fmt.Sprint(r.Notes), "list of addresses")
}

func TestBadInputNamesItsCause(t *testing.T) {
	for log, want := range map[string]string{
		"": "empty", "time\r1\r2": "CR alone", "time,client\n": "no requests", "when,client\n1,a": "-field time=NAME", `[{"time": 1}]`: "one object on each line",
		"time,client\n01/02/2026 10:00,a": "ambiguous", "time\n1.77E+09": "lost digits", "time,client,Client\n1,a,b": "two columns",
		gzipped(strings.Repeat(cleanCSV, 9))[:60]: "truncated", "time\n\"" + strings.Repeat("1\n", 1<<20): "quote", "{}\n" + strings.Repeat("x", 2<<20): "line 2: it has over 1 MiB",
		"PK\x03\x04": "zip", "time,who\n1,a": `no line has a value for "client", which the limits need: name its field with -field client=FIELD. The fields are: time, who`,
		"time,client\n2026-03-02 09:00:00 CST,a": "zone's name",
	} {
		status, _, complaint := command(log, "replay", "-policy", "1/s")
		check.Equal(t, complaint, status, 1)
		mentions(t, complaint, want)
	}
	for args, want := range map[string]string{
		"": "USAGE", "run": "check, replay", "check": "file", "replay": "either", "replay -policy 1/month": "calendar", "replay -brust": "brust",
		"replay -policy 1/s sample/access.log sample/../sample/access.log": "twice", "replay -policy 1/s -field client": "ATTRIBUTE=FIELD",
		"replay -policy 1/s -field org=a": `no attribute "org"`, "replay -policy 1/s -log-format combined": "no variable",
		"replay -policy 1/s -log-format $a$b": "nothing parts", "replay -rules sample/limits.yaml -settle n": "which limits",
		"replay -rules sample/limits.yaml -settle nobody=n": `"nobody"`,
		"replay -rules a -cost b":                           "-policy", "replay -policy 1/s -html access.log": "write over",
	} {
		status, _, complaint := command("", strings.Fields(args)...)
		check.Equal(t, complaint, status, 2)
		mentions(t, complaint, want)
	}
}

func TestSampleShowsWhoIsHitDifferently(t *testing.T) {
	r := report(t, "", "sample/access.log", "-rules", "sample/limits.yaml", "-against", "sample/lax.yaml")
	a := r.Against
	check.Equal(t, "the difference", a.NewlyRefused.Requests-a.NewlyAdmitted.Requests, r.Refused-a.Refused)
	check.Equal(t, "the second rules alone", fmt.Sprint(report(t, "", "sample/access.log", "-rules", "sample/lax.yaml").Result), fmt.Sprint(a.Result))
	mentions(t, fmt.Sprint(a.NewlyRefused.Keys), "{login 203.0.113.77 19 19}")
	mentions(t, fmt.Sprint(a.NewlyAdmitted.Keys), "{address 198.51.100.4 11 11}")
	check.Equal(t, "the worst minute", r.WorstMinutes[0].Start.Format(time.TimeOnly), "09:03:00")
}

func TestCheck(t *testing.T) {
	doubtful := file(t, "limits:\n- {name: a, policy: 500m/s}")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"sample/limits.yaml"}, 0, "3 limits and 0 warnings"}, {[]string{doubtful}, 0, "warning: line 2"}, {[]string{doubtful, "-strict"}, 1, "million"},
		{[]string{file(t, "limits:\n- {name: a, polcy: 1/s}")}, 1, `line 2: a limit has no field "polcy"`}, {[]string{"missing.yaml"}, 1, "missing.yaml"},
	} {
		status, out, complaint := command("", append([]string{"check"}, c.args...)...)
		check.Equal(t, out+complaint, status, c.status)
		mentions(t, out+complaint, c.want)
	}
}

// FuzzReplay wants an error or a report that adds up, and the same verdicts when whole lines are read newest first.
func FuzzReplay(f *testing.F) {
	for _, log := range savedAs() {
		f.Add(log)
	}
	for _, format := range formats {
		f.Add(format.header + format.line + "\n" + format.line + "\n")
	}
	f.Fuzz(func(t *testing.T, log string) {
		args := []string{"replay", "-json", "-policy", "1/s", "-key", "client,path"}
		status, out, _ := command(log, args...)
		var r replay.Report
		if status != 0 || json.Unmarshal([]byte(out), &r) != nil {
			check.Equal(t, "the status", status, 1)
			return
		}
		check.Equal(t, "admitted and refused", r.Admitted+r.Refused, r.Requests)
		// Headers, wrappers and encodings carry over from line to line.
		if strings.Contains(r.Format, "CSV") || strings.ContainsFunc(log, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' }) ||
			strings.Contains(log, "#") || strings.Contains(log, "std") || strings.Contains(log, "|") {
			return
		}
		lines := slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
		check.Equal(t, "lines", int(r.Requests)+r.Unreadable, len(lines))
		slices.Reverse(lines)
		var reversed replay.Report
		if _, out, _ := command(strings.Join(lines, "\n"), args...); json.Unmarshal([]byte(out), &reversed) == nil && reversed.Format == r.Format {
			check.Equal(t, "newest first", fmt.Sprint(reversed.Result), fmt.Sprint(r.Result))
		}
	})
}
