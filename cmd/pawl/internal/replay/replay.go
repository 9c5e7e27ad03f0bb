// Package replay puts the requests of some logs to rules, with the library's own limiters on the logs' times.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
)

const (
	shownLines, shownText = 10, 200
	// progressEvery is in requests.
	progressEvery = 1 << 14
)

// Replay reads any number of logs, and then plays them once. Make one with [New], and close it.
type Replay struct {
	// attributes names the values of a line. Those of the first rules come first.
	attributes []string
	fields     map[string]string
	players    []*player
	reader     *logs.Reader
	sorter     *logs.Sorter
	logs       []string
	// read counts the requests, and leftOut the lines that are none. firstLeftOut is in order.
	read         int64
	leftOut      int
	firstLeftOut []logs.Unreadable

	report   Report
	timeline timeline
	// differences has, for each player, the keys of the requests that only it has refused. onlyRefused counts those.
	differences [2]refusedKeys
	onlyRefused [2]int64
}

// New fails only for a mistake in the options.
func New(o Options) (*Replay, error) {
	r := &Replay{differences: [2]refusedKeys{{}, {}}}
	costs, err := trueCosts(o.Settle, o.Rules)
	if err != nil {
		return nil, err
	}
	for i, set := range o.Rules {
		p := newPlayer(set, costs[i], r.placeOf)
		if err := p.start(time.Now()); err != nil { // Bad rules are to fail before a long log is read.
			return nil, errors.New(strings.TrimPrefix(err.Error(), "pawl: "))
		}
		r.players = append(r.players, p)
	}
	r.fields, err = parseFields(o.Fields, r.attributes)
	if err != nil {
		return nil, err
	}
	r.sorter = logs.NewSorter(len(r.players[0].request.names))
	r.reader = logs.NewReader(logs.Options{Attributes: r.attributes, Fields: r.fields, Format: o.Format})
	r.reader.Request = func(request *logs.Request) error {
		r.read++
		return r.sorter.Add(request)
	}
	return r, nil
}

func (r *Replay) placeOf(attribute string) int {
	if !slices.Contains(r.attributes, attribute) {
		r.attributes = append(r.attributes, attribute)
	}
	return slices.Index(r.attributes, attribute)
}

// Close removes what the sort has put on disk.
func (r *Replay) Close() { r.sorter.Close() }

// Read adds a log. One that has lines, and no request, is an error.
func (r *Replay) Read(name string, log io.Reader) error {
	r.logs = append(r.logs, name)
	read, leftOut := r.read, r.leftOut
	var first logs.Unreadable
	r.reader.Unreadable = func(line logs.Unreadable) {
		if r.leftOut == leftOut {
			first = line
		}
		r.leaveOut(line)
	}
	if err := r.reader.Read(log); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if r.read == read && r.leftOut > leftOut {
		return fmt.Errorf("%s: no line can be read: %s%s", name, r.describe(first), listed(r.reader.Findings().Fields))
	}
	return nil
}

// Len returns the number of requests that have been read.
func (r *Replay) Len() int64 { return r.read }

func (r *Replay) leaveOut(line logs.Unreadable) {
	r.leftOut += line.Lines
	at, _ := slices.BinarySearchFunc(r.firstLeftOut, line, func(a, b logs.Unreadable) int {
		return cmp.Or(cmp.Compare(a.Log, b.Log), cmp.Compare(a.Line, b.Line))
	})
	if at < shownLines {
		r.firstLeftOut = slices.Insert(r.firstLeftOut, at, line)
		r.firstLeftOut = r.firstLeftOut[:min(len(r.firstLeftOut), shownLines)]
	}
}

func (r *Replay) show(line logs.Unreadable) UnreadableLine {
	if line.Lines > 1 {
		line.Reason += fmt.Sprintf(", which takes in the next %s", counted(int64(line.Lines-1), "line"))
	}
	text := line.Text[:min(len(line.Text), 10*shownText)] // Shortened words still fill it.
	text = redactLine(text)
	return UnreadableLine{r.logs[line.Log], line.Line, redactWords(line.Reason, line.Text), text[:min(len(text), shownText)]}
}

func (r *Replay) describe(line logs.Unreadable) string {
	shown := r.show(line)
	return fmt.Sprintf("line %d, %.80q: %s", shown.Line, shown.Text, shown.Reason)
}

// Play puts the requests to the rules in the order of their times. Now and then it tells progress how many it has done.
func (r *Replay) Play(progress func(done int64)) (*Report, error) {
	findings := r.reader.Findings()
	if r.read == 0 {
		return nil, fmt.Errorf("%s: the log is empty, or has no requests", strings.Join(r.logs, ", "))
	}
	if err := r.checkAttributes(&findings); err != nil {
		return nil, err
	}
	var done int64
	err := r.sorter.Each(func(request *logs.Request) error {
		if done%progressEvery == 0 {
			progress(done)
		}
		done++
		return r.play(request, done == 1)
	})
	if err != nil {
		return nil, err
	}
	if r.report.Requests == 0 {
		return nil, fmt.Errorf("%s: no line can be read: %s", r.logs[r.firstLeftOut[0].Log], r.describe(r.firstLeftOut[0]))
	}
	return r.finish(&findings), nil
}

func (r *Replay) play(line *logs.Request, isFirst bool) error {
	at, second := time.Unix(0, line.Time), line.Time/int64(time.Second)
	for i := 0; isFirst && i < len(r.players); i++ {
		if err := r.players[i].start(at); err != nil {
			return fmt.Errorf("%s: from the time of %s, line %d: %w", r.players[i].Name, r.logs[line.Log], line.Line, err)
		}
	}
	for i, p := range r.players {
		switch err := p.play(at, line.Values); {
		case err == nil:
		case !errors.Is(err, pawl.ErrInvalid):
			return fmt.Errorf("%s: %s, line %d: %w", p.Name, r.logs[line.Log], line.Line, err)
		case i == 0:
			r.leaveOut(logs.Unreadable{Place: line.Place, Lines: 1, Reason: strings.TrimPrefix(err.Error(), "pawl: "), Text: strings.Join(line.Values, " ")})
			return nil
		default: // A server would refuse it as malformed.
			p.refuser, p.key = "(malformed)", ""
			p.refused++
		}
	}
	if r.report.Requests == 0 {
		r.report.From = at.UTC()
	}
	r.report.To = at.UTC()
	r.report.Requests++
	step := r.timeline.at(second)
	step.Requests++
	for i, p := range r.players {
		p.minutes.add(second, p.refuser != "")
		if p.refuser == "" {
			continue
		}
		if i == 0 {
			step.Refused++
		} else {
			step.RefusedAgainst++
		}
		if len(r.players) == 2 && r.players[1-i].refuser == "" {
			r.differences[i].add(p.refuser, p.key)
			r.onlyRefused[i]++
		}
	}
	return nil
}

func (r *Replay) finish(findings *logs.Findings) *Report {
	report := &r.report
	report.Log, report.Format, report.Fields = strings.Join(r.logs, ", "), strings.Join(findings.Formats, "; "), findings.Sources
	report.Result, report.StepSeconds, report.Timeline = r.players[0].result(r.fields), r.timeline.seconds(), r.timeline.steps
	if len(r.players) == 2 {
		difference := func(i int) Difference {
			return Difference{r.onlyRefused[i], r.differences[i].top(r.players[i].Limits, r.fields)}
		}
		report.Against = &Comparison{r.players[1].result(r.fields), difference(0), difference(1)}
	}
	report.Unreadable, report.UnreadableLines, report.Notes = r.leftOut, []UnreadableLine{}, r.notes(findings)
	for _, line := range r.firstLeftOut {
		report.UnreadableLines = append(report.UnreadableLines, r.show(line))
	}
	return report
}
