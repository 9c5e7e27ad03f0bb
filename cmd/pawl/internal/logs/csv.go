package logs

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// mostTitles is how many lines with text may stand above the header.
const mostTitles = 20

const separators = ",;\t|"

// layout is where the header of a CSV file is, counted from 0, and what parts its fields.
type layout struct {
	line      int
	separator rune
}

func newCSV(text io.Reader, separator rune) *csv.Reader {
	rows := csv.NewReader(text)
	rows.Comma, rows.FieldsPerRecord, rows.ReuseRecord, rows.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return rows
}

// findHeader looks for the first line that names a time and has a likely one below it, or else any time, or else for the first that names one.
// It gives up at a line of another format.
func findHeader(head string, o Options) (found layout, ok bool) {
	r, isOther := NewReader(o), false
	r.unfinished, r.Request = map[string]string{}, func(*Request) error { isOther = true; return nil }
	var columns []*field
	last, titles, hasTimes := layout{separator: ','}, 0, false
	for i, line := range strings.Split(head, "\n") {
		_ = r.readLine(line) // Only a request tells.
		if titles > mostTitles || isOther || r.w3c != nil || strings.HasPrefix(strings.TrimSpace(line), "{") {
			break
		}
		if strings.Trim(line, separators+" \r") == "" {
			continue
		}
		titles++
		switch below, err := r.timeIn(fieldsOf(line, last.separator), columns); {
		case err == nil && below >= leastLikelyTime:
			return last, true
		case err == nil && !hasTimes:
			found, hasTimes = last, true
		}
		most := 0
		for _, separator := range separators {
			if fields := fieldsOf(line, separator); len(fields) > most && slices.ContainsFunc(fields, r.row.isTimeName) {
				last, most = layout{i, separator}, len(fields)
				columns, _ = r.columnsOf(fields) // Its error comes again if this is the header.
			}
		}
		if most > 0 && !ok {
			found, ok = last, true
		}
	}
	return found, ok
}

func fieldsOf(line string, separator rune) []string {
	fields, _ := newCSV(strings.NewReader(line), separator).Read() // A line that is no CSV has none.
	return fields
}

// leastLikelyTime is in 1973. A smaller number under a title is more likely a count.
const leastLikelyTime = 1e17

// timeIn sets the fields of a row, and returns its time.
func (r *Reader) timeIn(row []string, columns []*field) (nanos int64, _ error) {
	r.row.begin()
	for i, f := range columns {
		if i < len(row) {
			r.row.set(f, row[i])
		} else {
			r.row.set(f, "")
		}
	}
	return r.times.parse(r.row.time(false))
}

var errLongRow = errors.New("the row is too long")

// rowGuard keeps a quote that is never closed from reading the whole log into memory.
type rowGuard struct {
	io.Reader
	sinceRow int
}

func (g *rowGuard) Read(p []byte) (n int, err error) {
	if g.sinceRow > MaxLine {
		return 0, errLongRow
	}
	n, err = g.Reader.Read(p)
	g.sinceRow += n
	return n, err
}

// columnsOf refuses a header in which two columns have an equal claim to an attribute.
func (r *Reader) columnsOf(header []string) (columns []*field, _ error) {
	best, rivals := map[int]int{}, map[int][]string{}
	for _, name := range withoutEmptyEnd(header) {
		f := r.row.field(strings.TrimSpace(name))
		columns = append(columns, f)
		for _, u := range f.uses {
			if rank, ok := best[u.slot]; !ok || u.rank < rank {
				best[u.slot], rivals[u.slot] = u.rank, nil
			}
			if u.rank == best[u.slot] {
				rivals[u.slot] = append(rivals[u.slot], f.name)
			}
		}
	}
	for slot := range r.row.timeSlot() + 1 {
		if names := rivals[slot]; len(names) > 1 {
			return columns, fmt.Errorf("two columns have the names %q and %q, want one renamed", names[0], names[1])
		}
	}
	return columns, nil
}

// isHeader tells a further one, as in files that have been joined, from a row in which some value happens to be "time".
func (r *Reader) isHeader(row []string, columns []*field) bool {
	isOtherName := func(name string) bool {
		return !r.row.isTimeName(name) && slices.ContainsFunc(columns, func(f *field) bool { return fold(f.name) == fold(name) })
	}
	return slices.ContainsFunc(row, r.row.isTimeName) && (len(columns) == 1 || slices.ContainsFunc(row, isOtherName))
}

func withoutEmptyEnd(row []string) []string {
	for len(row) > 0 && strings.TrimSpace(row[len(row)-1]) == "" {
		row = row[:len(row)-1]
	}
	return row
}

func (r *Reader) readCSV(text *bufio.Reader, l layout) error {
	titles := make([]string, l.line)
	for i := range titles {
		titles[i], _ = text.ReadString('\n') // They have been looked at already.
	}
	guard := &rowGuard{Reader: text}
	rows := newCSV(guard, l.separator)
	header, err := rows.Read()
	if err != nil {
		return fmt.Errorf("line %d: %w", l.line+1, err)
	}
	columns, err := r.columnsOf(header)
	if err != nil {
		return fmt.Errorf("line %d: %w", l.line+1, err)
	}
	for i, title := range titles {
		row := withoutEmptyEnd(fieldsOf(title, l.separator))
		if len(row) != len(columns) || len(row) == 1 {
			continue
		}
		if _, err := r.timeIn(row, columns); err == nil {
			r.request.Line = i + 1
			r.leaveOut(1, errors.New("it stands above the header"), strings.TrimSpace(title))
		}
	}
	for r.request.Line = l.line + 1; r.failure == nil; {
		guard.sinceRow = 0
		row, err := rows.Read()
		broken, isBroken := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errLongRow) || guard.sinceRow > MaxLine:
			return fmt.Errorf("the row after line %d has over %d MiB: a quote may not be closed", r.request.Line, MaxLine>>20)
		case isBroken:
			r.request.Line = l.line + broken.StartLine
			r.leaveOut(broken.Line-broken.StartLine+1, broken.Err, strings.Join(row, string(l.separator)))
		case err != nil:
			return err
		default:
			line, _ := rows.FieldPos(0)
			r.request.Line = l.line + line
			if slices.ContainsFunc(row, func(field string) bool { return strings.IndexByte(field, '\n') >= 0 }) {
				r.findings.Spanning++
				r.findings.FirstSpanning = cmp.Or(r.findings.FirstSpanning, r.request.Place)
			}
			if err := r.takeRow(withoutEmptyEnd(row), &columns); err != nil {
				r.leaveOut(1, err, strings.Join(row, string(l.separator)))
			}
		}
	}
	return r.failure
}

// takeRow passes over an empty row, and takes a further header.
func (r *Reader) takeRow(row []string, columns *[]*field) error {
	if len(row) == 0 {
		return nil
	}
	row[0] = strings.TrimPrefix(row[0], "\ufeff")
	switch _, err := r.timeIn(row, *columns); {
	case err != nil && r.isHeader(row, *columns):
		next, err := r.columnsOf(row)
		if err == nil {
			*columns = next
		}
		return err
	case len(row) > len(*columns):
		return fmt.Errorf("it has %d fields and the header %d: want quotes around a value that has the separator in it", len(row), len(*columns))
	}
	return r.emit(formatName{format: csvName})
}
