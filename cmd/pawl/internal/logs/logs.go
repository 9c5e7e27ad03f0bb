// Package logs reads requests from access logs, CSV and JSON Lines, plain or gzipped, and puts them in the order of their times.
package logs

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxLine is the most bytes of a line, or of a row of CSV.
	MaxLine = 1 << 20
	// headSize is how much of a log is looked at to tell its format.
	headSize = 64 << 10
	// slabSize is how many values one allocation has room for.
	slabSize = 1024
)

// Request is one line of a log.
type Request struct {
	Line int
	// Time is in Unix nanoseconds.
	Time int64
	// Values has the attributes that were asked for, in that order. One that the line lacks is empty.
	Values []string
}

// Unreadable is a line, or several of one row, from which no request could be read.
type Unreadable struct {
	Line, Lines  int
	Reason, Text string
}

// Reader has what is known of a log, besides its requests.
type Reader struct {
	// Attributes names those that are wanted. Request and Unreadable are called for each line that is not empty.
	Attributes []string
	Request    func(Request)
	Unreadable func(Unreadable)

	// Read sets these. Zoneless is set if a time has had no zone, and was taken for UTC.
	Format   string
	Zoneless bool
	// Spanning counts the rows of CSV that have several lines. FirstSpanning is the line of the first.
	Spanning, FirstSpanning int

	slab  []string
	times timeParser
	// path is the index of that attribute, or -1.
	path int
}

// Read goes through a whole log.
func (r *Reader) Read(source io.Reader) error {
	text, err := decode(source)
	if err != nil {
		return err
	}
	head, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	r.path = r.indexOf("path")
	defer func() { r.Zoneless = r.times.zoneless }()
	lines := strings.Split(string(head), "\n")
	if strings.Count(strings.TrimSpace(lines[0]), "\r") >= len(lines) {
		return errors.New("its lines end in CR alone, want it saved with LF or CRLF")
	}
	if layout, ok := findHeader(lines); ok {
		r.Format = "CSV"
		return r.readCSV(text, layout)
	}
	for _, line := range lines {
		switch line := strings.TrimSpace(line); {
		case strings.HasPrefix(line, "{") && (strings.HasSuffix(line, "}") || len(line) > headSize/2):
			r.Format = "JSON Lines"
			return r.readLines(text, newJSONParser(r).parse)
		case isAccessLine(line):
			r.Format = "access log"
			return r.readLines(text, newAccessParser(r).parse)
		}
	}
	return unknownFormat(bytes.TrimSpace(head))
}

func unknownFormat(head []byte) error {
	switch {
	case len(head) == 0:
		return errors.New("the log is empty")
	case head[0] == '[' || head[0] == '{':
		return errors.New("the log looks like one JSON document, want one object on each line, as jq -c '.[]' writes")
	case bytes.HasPrefix(head, []byte("PK")):
		return errors.New("the log is a zip file or a workbook, want it saved as CSV")
	}
	first, _, _ := bytes.Cut(head, []byte("\n"))
	return fmt.Errorf(`the log begins with %.80q, want an access log, JSON Lines, or CSV with a column "time"`, first)
}

// decode unpacks gzip, and turns text that has a byte-order mark into UTF-8.
func decode(source io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(source, headSize)
	source = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unpacked, err := gzip.NewReader(raw)
		if err != nil {
			return nil, fmt.Errorf("gzip: %w", err)
		}
		source = unpacked
	}
	return bufio.NewReaderSize(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), headSize), nil
}

// sameName ignores the case, and spaces around a name.
func sameName(a, b string) bool { return strings.EqualFold(strings.TrimSpace(a), b) }

func isTimeName(name string) bool { return sameName(name, "time") }

func (r *Reader) indexOf(name string) int {
	for i, attribute := range r.Attributes {
		if sameName(name, attribute) {
			return i
		}
	}
	return -1
}

// newValues returns room for those of one request.
func (r *Reader) newValues() []string {
	n := len(r.Attributes)
	if len(r.slab) < n {
		r.slab = make([]string, max(n, slabSize))
	}
	values := r.slab[:n:n]
	r.slab = r.slab[n:]
	return values
}

// A lineParser fills in the values of a line, and returns the text of its time.
type lineParser func(line string, values []string) (time string, _ error)

func (r *Reader) readLines(text io.Reader, parse lineParser) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, headSize), MaxLine)
	number := 0
	for lines.Scan() {
		number++
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff")) // Files that have been joined have further marks.
		if line == "" {
			continue
		}
		values := r.newValues()
		time, err := parse(line, values)
		if err == nil {
			err = r.emit(number, time, values)
		}
		if err != nil {
			r.Unreadable(Unreadable{number, 1, err.Error(), line})
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d has over %d MiB", number+1, MaxLine>>20)
	}
	return lines.Err()
}

func (r *Reader) emit(line int, time string, values []string) error {
	nanos, err := r.times.parse(time)
	if err != nil {
		return err
	}
	if r.path >= 0 {
		values[r.path] = pathOf(values[r.path])
	}
	for i, name := range r.Attributes { // Names that differ only in case have the same column.
		if values[i] == "" && i > 0 {
			values[i] = values[r.indexOf(name)]
		}
	}
	r.Request(Request{line, nanos, values})
	return nil
}

// pathOf returns the path that a server makes of a request's target.
func pathOf(target string) string {
	target, _, _ = strings.Cut(target, "?")
	if target != "" && target[0] != '/' {
		if _, rest, isURL := strings.Cut(target, "://"); isURL {
			_, rest, _ = strings.Cut(rest, "/")
			target = "/" + rest
		}
	}
	if decoded, err := url.PathUnescape(target); err == nil {
		return decoded
	}
	return target
}
