package logs

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// This file reads every log but CSV. Each line is unwrapped until some format matches it.

const (
	mostWrappers = 4
	// blockSize is how many bytes of lines are made a string at once.
	blockSize = 256 << 10
)

var (
	errUnknown   = errors.New(`it is in no known format: give nginx's log_format with -log-format, or the time's column of CSV with -field time=NAME`)
	errNotFormat = errors.New("it does not match -log-format")
	errTwoLines  = errors.New("it has two requests, as when a file that lacks its last line break is joined to another")
	errLongLine  = fmt.Errorf("it has over %d MiB", MaxLine>>20)
)

func (r *Reader) readLines(text io.Reader) error {
	blocks := bufio.NewScanner(text)
	blocks.Buffer(make([]byte, blockSize), MaxLine+len("\r\n"))
	blocks.Split(wholeLines)
	for blocks.Scan() {
		for line := range strings.Lines(blocks.Text()) {
			r.request.Line++
			switch err := r.readLine(line); {
			case errors.Is(err, errLongLine):
				return fmt.Errorf("line %d: %w", r.request.Line, err)
			case err != nil:
				r.leaveOut(1, err, strings.TrimSpace(line))
			case r.failure != nil:
				return r.failure
			}
		}
	}
	if errors.Is(blocks.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d: %w", r.request.Line+1, errLongLine)
	}
	for _, stream := range slices.Sorted(maps.Keys(r.unfinished)) {
		r.leaveOut(1, errors.New("the log ends before a line that was split does"), r.unfinished[stream])
	}
	return blocks.Err()
}

func wholeLines(data []byte, atEOF bool) (advance int, lines []byte, _ error) {
	advance = bytes.LastIndexByte(data, '\n') + 1
	if atEOF {
		advance = len(data)
	}
	if advance == 0 {
		return 0, nil, nil
	}
	return advance, data[:advance], nil
}

// readLine returns why a line is unreadable.
func (r *Reader) readLine(line string) error {
	var outermost string
	for range mostWrappers {
		whole := strings.TrimRight(strings.TrimLeft(line, "\x00"), "\r\n") // A log that was truncated while open begins with zeros.
		line = strings.TrimSpace(strings.TrimPrefix(whole, "\ufeff"))      // Files that have been joined have further marks.
		if line == "" || line[0] == '#' && r.readDirective(line) {
			return nil
		}
		r.row.begin()
		if r.w3c != nil && r.matchW3C(line) {
			return r.emit(formatName{w3cName, outermost})
		}
		if line[0] != '{' || r.options.Format != nil {
			if hasTwoRequests(line) {
				return errTwoLines
			}
			if t := r.templates.match(line); t != nil {
				return r.emit(formatName{t.name, outermost})
			}
		}
		var w wrapped
		if line[0] == '{' {
			format, err := r.readJSON(line, &w)
			switch {
			case w.wrapper != "":
			case r.options.Format != nil:
				return errNotFormat
			case err != nil:
				return err
			default:
				return r.emit(formatName{format, outermost})
			}
		} else if !w.cutPrefix(strings.TrimLeft(whole, "\ufeff ")) {
			break
		}
		line, outermost = r.join(&w), cmp.Or(outermost, w.wrapper)
		if len(line) > MaxLine || len(r.unfinished[w.stream]) > MaxLine {
			return errLongLine
		}
	}
	switch {
	case r.options.Format != nil:
		return errNotFormat
	case r.w3c != nil:
		return fmt.Errorf("it has not the %d fields of its #Fields", len(r.w3c))
	}
	return errUnknown
}

// timeAndRequest is where the one ends and the other begins. No field has it, as servers escape quotes.
var timeAndRequest = regexp.MustCompile(`:\d\d(?: [+-]\d{4}|\.\d+Z)\] "`)

func hasTwoRequests(line string) bool {
	return strings.Count(line, `] "`) > 1 && len(timeAndRequest.FindAllStringIndex(line, 2)) > 1
}

// wrapped is a line out of its wrapper. A container runtime splits a long one, and marks all parts but the last as partial.
type wrapped struct {
	wrapper, stream, line string
	isPartial             bool
}

func (w *wrapped) cutPrefix(line string) bool {
	if parts := containerPrefix.FindStringSubmatch(line); parts != nil {
		*w = wrapped{kubernetesName, parts[1], line[len(parts[0]):], parts[2] == "P"}
		return true
	}
	for _, p := range prefixes {
		if at := p.pattern.FindStringSubmatchIndex(line); at != nil {
			*w = wrapped{wrapper: p.name, line: line[at[3]:]}
			return true
		}
	}
	return false
}

// join returns a whole line, or none until its last part has come.
func (r *Reader) join(w *wrapped) string {
	line := r.unfinished[w.stream] + w.line
	if w.isPartial {
		r.unfinished[w.stream] = line
		return ""
	}
	delete(r.unfinished, w.stream)
	return line
}

var w3cDirective = regexp.MustCompile(`^#(Fields|Version|Software|Date|Start-Date|End-Date|Remark):`)

// readDirective reports whether a line is one of W3C's.
func (r *Reader) readDirective(line string) bool {
	if names, ok := strings.CutPrefix(line, "#Fields:"); ok {
		r.w3c = nil
		for name := range strings.FieldsSeq(names) {
			r.w3c = append(r.w3c, r.row.field(name))
		}
	}
	return w3cDirective.MatchString(line)
}

// matchW3C reads the tabs of CloudFront, or the spaces of IIS. So that a header has no space, the one writes %20 and the other +.
func (r *Reader) matchW3C(line string) bool {
	separator := "\t"
	if !strings.Contains(line, separator) {
		separator = " "
	}
	if strings.Count(line, separator)+1 != len(r.w3c) {
		return false
	}
	for _, f := range r.w3c {
		var value string
		value, line, _ = strings.Cut(line, separator)
		if f.uses != nil && strings.HasSuffix(f.name, ")") {
			if separator == " " {
				value = strings.ReplaceAll(value, "+", " ")
			} else if decoded, err := url.PathUnescape(value); err == nil {
				value = decoded
			}
		}
		r.row.set(f, value)
	}
	return true
}
