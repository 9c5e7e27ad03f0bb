// Package logs reads requests from logs, and puts them in the order of their times.
//
// Every format comes down to fields with names: the variables of a template (formats.go), the members of a JSON object,
// or the columns of a header. One vocabulary then says which field gives which attribute (vocabulary.go).
// Only a header carries over from one line to the next, so the order of the lines does not change how they are read.
package logs

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxLine is the most bytes of a line, or of a row of CSV.
	MaxLine = 1 << 20
	// headSize is how much of a log is searched for a header.
	headSize = 64 << 10
)

// Place is a line of one of several logs, which count from 0.
type Place struct{ Log, Line int }

// Request is one line of a log.
type Request struct {
	Place
	// Time is in Unix nanoseconds.
	Time int64
	// Values has the attributes that were asked for, in that order. One that the line lacks is empty. The slice is used again.
	Values []string
}

// Unreadable is a line, or several of one row, from which no request could be read.
type Unreadable struct {
	Place
	Lines        int
	Reason, Text string
}

// Options say what is to be read.
type Options struct {
	// Attributes names those that are wanted.
	Attributes []string
	// Fields names the field of an attribute, or of "time", in place of the usual ones.
	Fields map[string]string
	// Format, unless it is nil, is that of every line.
	Format *Format
}

// Findings is what a reader has seen besides requests. Each of its lists is sorted.
type Findings struct {
	Formats []string
	// Fields names all that there were, and Sources those that have given each attribute, and "time".
	Fields  []string
	Sources map[string][]string
	// Lacking counts the requests without each attribute.
	Lacking map[string]int64
	// Zoneless is set if a time has been taken for UTC, and Coarse if one has had no seconds.
	Zoneless, Coarse bool
	// AddressLists counts the requests whose client was the first of several.
	AddressLists int64
	// Spanning counts the rows of CSV that have several lines. FirstSpanning is where the first begins.
	Spanning      int
	FirstSpanning Place
}

// Reader reads one log after another. Make one with [NewReader].
type Reader struct {
	// Request and Unreadable are called for each line that is not empty. An error ends the reading.
	Request    func(*Request) error
	Unreadable func(Unreadable)

	options   Options
	row       *row
	templates *matcher
	times     timeParser
	request   Request
	// formats has few, so a search is quick.
	formats  []formatName
	findings Findings
	// failure is the first error of Request.
	failure error

	// The rest is of the present log. w3c has the columns of its latest #Fields, and unfinished the start of a line of each stream.
	w3c        []*field
	unfinished map[string]string
}

// formatName has the outermost wrapper, if there is one.
type formatName struct{ format, wrapper string }

// NewReader returns one whose Request and Unreadable are still to be set.
func NewReader(o Options) *Reader {
	r := &Reader{options: o, row: newRow(o.Attributes, o.Fields), request: Request{Place: Place{Log: -1}}}
	if o.Format != nil {
		r.templates = newMatcher(r.row, o.Format.template)
	} else {
		r.templates = newMatcher(r.row, usualTemplates()...)
	}
	return r
}

// Findings returns those of all logs so far.
func (r *Reader) Findings() Findings {
	f := r.findings
	for _, name := range r.formats {
		f.Formats = append(f.Formats, strings.TrimSuffix(name.format+" in "+name.wrapper, " in "))
	}
	slices.Sort(f.Formats)
	f.Zoneless, f.Coarse = r.times.zoneless, r.times.coarse
	r.row.describe(&f)
	return f
}

// Read goes through a whole log, which may be empty.
func (r *Reader) Read(source io.Reader) error {
	r.request.Place, r.w3c, r.unfinished = Place{Log: r.request.Log + 1}, nil, map[string]string{}
	err := r.read(source)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the archive is truncated: %w", err)
	}
	return err
}

// notLogs has the starts of files that people take for logs.
var notLogs = []struct {
	start *regexp.Regexp
	why   string
}{
	{regexp.MustCompile(`^\s*(\[\s*\{|\{\s*\n)`), "it looks like one JSON document, want one object on each line, as jq -c '.[]' writes"},
	{regexp.MustCompile(`^PK\x03\x04`), "it is a zip file or a workbook, want it unpacked or saved as CSV"},
	{regexp.MustCompile(`^(BZh\d1AY|.7zXZ|\(./.[\x00-\x7f]?\x00|\(\x{fffd}/\x{fffd})`), "it is packed, but not with gzip: unpack it into a pipe"},
	{regexp.MustCompile(`^[^\x00]{1,100}\x00(?s:.){0,256}ustar[ \x00]`), "it is a tar archive, want the files in it"},
	{regexp.MustCompile(`^[^\n]*\r[^\r\n][^\n]*(\r[^\n]|$)`), "its lines end in CR alone, want it saved with LF or CRLF"},
}

func (r *Reader) read(source io.Reader) error {
	text, err := decode(source)
	if err != nil {
		return err
	}
	head, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, other := range notLogs {
		if other.start.Match(head) {
			return errors.New(other.why)
		}
	}
	if r.options.Format == nil {
		if layout, ok := findHeader(string(head), r.options); ok {
			return r.readCSV(text, layout)
		}
	}
	return r.readLines(text)
}

// decode unpacks gzip, and turns text that has a byte-order mark into UTF-8.
func decode(source io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(source, headSize)
	magic, err := raw.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	source = raw
	if string(magic) == "\x1f\x8b" {
		source, err = gzip.NewReader(raw)
		if err != nil {
			return nil, err
		}
	}
	return bufio.NewReaderSize(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), headSize), nil
}

// emit passes on the request whose fields have been set. Its error is the line's.
func (r *Reader) emit(name formatName) (err error) {
	r.request.Time, err = r.times.parse(r.row.time(name.format == w3cName))
	if err != nil {
		return err
	}
	if !slices.Contains(r.formats, name) {
		r.formats = append(r.formats, name)
	}
	r.request.Values = r.row.finish()
	r.failure = r.Request(&r.request)
	return nil
}

func (r *Reader) leaveOut(lines int, reason error, text string) {
	r.Unreadable(Unreadable{r.request.Place, lines, reason.Error(), text})
}
