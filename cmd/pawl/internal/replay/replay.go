// Package replay puts the requests of a log to some rules, with the library's own limiters on the log's times.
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
	"github.com/pawl/pawl/rules"
)

const (
	// The log is read on one goroutine, which hands so many requests at a time to the one that decides.
	batchSize             = 1024
	shownLines, shownText = 10, 200
)

// Rules is a Config and what to call it.
type Rules struct {
	Name string
	rules.Config
}

// Run replays a log under one set of rules, or under two.
func Run(name string, log io.Reader, sets ...Rules) (*Report, error) {
	r := &run{report: &Report{Log: name, Notes: []string{}}, differences: [2]refusedKeys{{}, {}}}
	for _, s := range sets {
		r.players = append(r.players, &player{Rules: s, keys: refusedKeys{}})
		r.request.names = append(r.request.names, s.Attributes()...)
	}
	slices.Sort(r.request.names)
	r.request.names = slices.Compact(r.request.names)
	r.seen = make([]bool, len(r.request.names))

	batches, spent := make(chan []logs.Request, 4), make(chan []logs.Request, 8)
	var batch []logs.Request
	var unreadable unreadableLines
	sorter := logs.Sorter{Next: func(request logs.Request) {
		batch = append(batch, request)
		if len(batch) == batchSize {
			batches <- batch
			select {
			case batch = <-spent:
			default:
				batch = make([]logs.Request, 0, batchSize)
			}
		}
	}}
	reader := logs.Reader{Attributes: r.request.names, Request: sorter.Add, Unreadable: unreadable.add}
	var readErr, err error
	go func() {
		defer close(batches)
		readErr = reader.Read(log)
		sorter.Flush()
		batches <- batch
	}()
	for batch := range batches {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = r.play(&batch[i])
		}
		select {
		case spent <- batch[:0]:
		default:
		}
	}
	if err := cmp.Or(readErr, err); err != nil {
		return nil, err
	}
	r.report.Format, r.report.Late = reader.Format, sorter.Late
	return r.finish(&unreadable, &reader)
}

type run struct {
	report  *Report
	players []*player
	request request
	// seen marks the attributes that some request has had.
	seen     []bool
	timeline timeline
	// differences has, for each player, the keys of the requests that only it has refused. onlyRefused counts those.
	differences [2]refusedKeys
	onlyRefused [2]int64
	badCosts    unreadableLines
}

// request is a line as the rules see it.
type request struct{ names, values []string }

func (r *request) Attribute(name string) string {
	if i := slices.Index(r.names, name); i >= 0 {
		return r.values[i]
	}
	return ""
}

type unreadableLines struct {
	count int
	first []UnreadableLine
}

func (u *unreadableLines) add(line logs.Unreadable) {
	u.count += line.Lines
	if line.Lines > 1 {
		line.Reason += fmt.Sprintf(", which takes in the next %d lines", line.Lines-1)
	}
	if len(u.first) < shownLines {
		u.first = append(u.first, UnreadableLine{line.Line, line.Reason, strings.Clone(line.Text[:min(len(line.Text), shownText)])})
	}
}

func (r *run) play(line *logs.Request) error {
	at, second := time.Unix(0, line.Time), line.Time/int64(time.Second)
	r.request.values = line.Values
	for i, p := range r.players {
		if p.set == nil {
			if err := p.start(at); err != nil {
				return fmt.Errorf("%s: %w", p.Name, err)
			}
		}
		switch err := p.play(at, &r.request); {
		case errors.Is(err, pawl.ErrInvalid) && i == 0:
			r.badCosts.add(logs.Unreadable{Line: line.Line, Lines: 1, Reason: strings.TrimPrefix(err.Error(), "pawl: "), Text: strings.Join(line.Values, " ")})
			return nil
		case errors.Is(err, pawl.ErrInvalid): // A server would refuse it as malformed.
			p.refuser, p.key = "(malformed)", ""
			p.refused++
		case err != nil:
			return fmt.Errorf("%s: line %d of the log: %w", p.Name, line.Line, err)
		}
	}
	for i, value := range line.Values {
		r.seen[i] = r.seen[i] || value != ""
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

func (r *run) finish(unreadable *unreadableLines, reader *logs.Reader) (*Report, error) {
	report, lines := r.report, append(append([]UnreadableLine{}, unreadable.first...), r.badCosts.first...)
	slices.SortFunc(lines, func(a, b UnreadableLine) int { return cmp.Compare(a.Line, b.Line) })
	report.Unreadable, report.UnreadableLines = unreadable.count+r.badCosts.count, lines[:min(len(lines), shownLines)]
	switch {
	case report.Requests == 0 && len(lines) > 0:
		return nil, fmt.Errorf("no line can be read: line %d: %s", lines[0].Line, lines[0].Reason)
	case report.Requests == 0:
		return nil, errors.New("the log has no requests")
	}
	report.Result, report.StepSeconds, report.Timeline = r.players[0].result(), r.timeline.seconds(), r.timeline.steps
	if len(r.players) == 2 {
		report.Against = &Comparison{
			r.players[1].result(), Difference{r.onlyRefused[0], r.differences[0].top()}, Difference{r.onlyRefused[1], r.differences[1].top()},
		}
	}
	note := func(format string, args ...any) { report.Notes = append(report.Notes, fmt.Sprintf(format, args...)) }
	for i, name := range r.request.names {
		if !r.seen[i] {
			note("No request has the attribute %q. As a key, all share it; as a cost, it is 1; in a condition, it matches nothing.", name)
		}
	}
	for _, p := range r.players {
		for _, l := range p.Limits {
			if l.InFlight > 0 {
				note("The limit %q of %s is on work in flight, which a log does not show. It is left out.", l.Name, p.Name)
			}
		}
	}
	if reader.Spanning > 0 {
		note("Rows with a quoted value of several lines, as a stray quote makes one: %d, the first at line %d.", reader.Spanning, reader.FirstSpanning)
	}
	if report.From.Year() == 1970 {
		note("The log begins in 1970, as its numbers are read as Unix time. If they are a spreadsheet's days, format the column as a date and time.")
	}
	if reader.Zoneless {
		note("Times without a zone are taken for UTC.")
	}
	if report.Late > 0 {
		note("Lines over %v out of order, which count at the latest time before them: %d.", logs.Disorder, report.Late)
	}
	return report, nil
}
