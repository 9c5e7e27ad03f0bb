package logs

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// mostTitles is how many lines with text may stand above the header.
const mostTitles = 20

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

// findHeader looks for the first line that has a field "time". It gives up at a line of another format.
func findHeader(lines []string) (found layout, ok bool) {
	titles := 0
	for i, line := range lines {
		if titles > mostTitles || strings.HasPrefix(strings.TrimSpace(line), "{") || isAccessLine(line) {
			break
		}
		if strings.Trim(line, " ,;\t\r") != "" {
			titles++
		}
		most := 0
		for _, separator := range ",;\t|" {
			if fields, _ := newCSV(strings.NewReader(line), separator).Read(); len(fields) > most && slices.ContainsFunc(fields, isTimeName) {
				found, most = layout{i, separator}, len(fields)
			}
		}
		if most > 0 {
			return found, true
		}
	}
	return found, false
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

func withoutEmptyEnd(row []string) []string {
	for len(row) > 0 && strings.TrimSpace(row[len(row)-1]) == "" {
		row = row[:len(row)-1]
	}
	return row
}

func (r *Reader) readCSV(text *bufio.Reader, l layout) error {
	for range l.line {
		if _, err := text.ReadSlice('\n'); err != nil {
			return err
		}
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
			if err := r.takeRow(line, withoutEmptyEnd(row), &c); err != nil {
				r.Unreadable(Unreadable{line, 1, err.Error(), strings.Join(row, string(l.separator))})
			}
		}
	}
}

// takeRow passes over an empty row, and over the header where files have been joined.
func (r *Reader) takeRow(line int, row []string, c *columns) error {
	switch {
	case len(row) == 0 || len(row) == len(c.header) && slices.EqualFunc(row, c.header, func(a, b string) bool { return strings.TrimPrefix(a, "\ufeff") == b }):
		return nil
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
