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

// findHeader looks for the first line that has a field "time" with a likely time below it, or else with any time, or else the first with such a field.
// It gives up at a line of another format.
func findHeader(lines []string) (found layout, ok bool) {
	last, column, titles, hasTimes := layout{separator: ','}, -1, 0, false
	for i, line := range lines {
		if titles > mostTitles || strings.HasPrefix(strings.TrimSpace(line), "{") || isAccessLine(line) {
			break
		}
		if strings.Trim(line, separators+" \r") == "" {
			continue
		}
		titles++
		switch below := timeIn(fieldsOf(line, last.separator), column); {
		case below >= leastLikelyTime:
			return last, true
		case below >= 0 && !hasTimes:
			found, hasTimes = last, true
		}
		most := 0
		for _, separator := range separators {
			if fields := fieldsOf(line, separator); len(fields) > most && slices.ContainsFunc(fields, isTimeName) {
				last, column, most = layout{i, separator}, slices.IndexFunc(fields, isTimeName), len(fields)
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

// timeIn returns -1 if the column has no time.
func timeIn(row []string, column int) (nanos int64) {
	if column < 0 || column >= len(row) {
		return -1
	}
	nanos, err := new(timeParser).parse(row[column])
	if err != nil {
		return -1
	}
	return nanos
}

func hasTime(row []string, column int) bool { return timeIn(row, column) >= 0 }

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

// columns says where the time and each attribute are in a row. An attribute that has none has -1.
type columns struct {
	header     []string
	time       int
	attributes []int
}

func (r *Reader) columnsOf(header []string) (c columns, _ error) {
	c.header = slices.Clone(withoutEmptyEnd(header))
	for _, name := range append([]string{"time"}, r.Attributes...) {
		is := func(column string) bool { return sameName(column, name) }
		at := slices.IndexFunc(header, is)
		if slices.ContainsFunc(header[at+1:], is) {
			return c, fmt.Errorf("two columns have the name %q, want one renamed", name)
		}
		c.attributes = append(c.attributes, at)
	}
	c.time, c.attributes = c.attributes[0], c.attributes[1:]
	return c, nil
}

// isOtherName tells a header from a row in which some value happens to be "time".
func (c *columns) isOtherName(field string) bool {
	return len(c.header) == 1 || !isTimeName(field) && slices.ContainsFunc(c.header, func(name string) bool { return sameName(field, strings.TrimSpace(name)) })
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
	c, err := r.columnsOf(header)
	if err != nil {
		return fmt.Errorf("line %d: %w", l.line+1, err)
	}
	for i, title := range titles {
		if row := fieldsOf(title, l.separator); len(withoutEmptyEnd(row)) == len(c.header) && len(c.header) > 1 && hasTime(row, c.time) {
			r.Unreadable(Unreadable{i + 1, 1, "it stands above the header", strings.TrimSpace(title)})
		}
	}
	for line := l.line + 1; ; {
		guard.sinceRow = 0
		row, err := rows.Read()
		broken, isBroken := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errLongRow) || guard.sinceRow > MaxLine:
			return fmt.Errorf("the row after line %d has over %d MiB: a quote may not be closed", line, MaxLine>>20)
		case isBroken:
			line = l.line + broken.Line
			r.Unreadable(Unreadable{l.line + broken.StartLine, broken.Line - broken.StartLine + 1, broken.Err.Error(), strings.Join(row, string(l.separator))})
		case err != nil:
			return err
		default:
			line, _ = rows.FieldPos(0)
			line += l.line
			if slices.ContainsFunc(row, func(field string) bool { return strings.IndexByte(field, '\n') >= 0 }) {
				r.Spanning, r.FirstSpanning = r.Spanning+1, cmp.Or(r.FirstSpanning, line)
			}
			if err := r.takeRow(line, withoutEmptyEnd(row), &c); err != nil {
				r.Unreadable(Unreadable{line, 1, err.Error(), strings.Join(row, string(l.separator))})
			}
		}
	}
}

// takeRow passes over an empty row, and takes a further header where files have been joined.
func (r *Reader) takeRow(line int, row []string, c *columns) error {
	if len(row) == 0 {
		return nil
	}
	row[0] = strings.TrimPrefix(row[0], "\ufeff")
	switch {
	case slices.ContainsFunc(row, isTimeName) && !hasTime(row, c.time) && slices.ContainsFunc(row, c.isOtherName):
		next, err := r.columnsOf(row)
		if err == nil {
			*c = next
		}
		return err
	case len(row) > len(c.header):
		return fmt.Errorf("it has %d fields and the header %d: want quotes around a value that has the separator in it", len(row), len(c.header))
	case len(row) <= c.time:
		return errors.New("it has no time")
	}
	values := r.newValues()
	for i, column := range c.attributes {
		if column >= 0 && column < len(row) {
			values[i] = row[column]
		}
	}
	return r.emit(line, row[c.time], values)
}
