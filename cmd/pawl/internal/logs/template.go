package logs

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl/pipeline"
)

// This file matches lines with templates in the syntax of nginx's log_format.

// mostTries bounds the work on one line, as a field with its stop in it can end in many places.
const mostTries = 400

// escape begins a terminal's colour.
const escape = 0x1b

type template struct {
	name  string
	steps []step
	// isOwn is set for a user's. It must match a whole line, and any of its fields may have its stop in it.
	isOwn bool
}

// step is some fixed text, and then the value of a variable, unless that is empty.
type step struct {
	text, variable string
	// stop is the byte after the value, or 0 for the end of the line.
	stop byte
	// isQuoted is set if quotes enclose the value alone. They are no part of the text.
	isQuoted bool
}

var variable = regexp.MustCompile(`"\$(\w+)"|\$(\w+)|\$\{(\w+)\}`)

// parseSteps gives a variable at the end the stop last. One that runs into the next has the stop '$'.
func parseSteps(text string, last byte) (steps []step) {
	for text != "" {
		at := variable.FindStringIndex(text)
		if at == nil {
			return append(steps, step{text: text})
		}
		s := step{text: text[:at[0]], variable: strings.Trim(text[at[0]:at[1]], `"${}`), isQuoted: text[at[0]] == '"'}
		text = text[at[1]:]
		switch {
		case s.isQuoted:
			s.stop = '"'
		case text == "":
			s.stop = last
		case strings.HasPrefix(text, "$request_uri"), strings.HasPrefix(text, "$uri"):
			s.stop = '/'
		default:
			s.stop = text[0]
		}
		steps = append(steps, s)
	}
	return steps
}

// Format is a user's own.
type Format struct{ template template }

var (
	directive    = regexp.MustCompile(`(?s)^\s*(?:log_format\s+\S+\s+(?:escape=\w+\s+)?(.*)|('.*'\s*;?\s*))$`)
	quotedString = regexp.MustCompile(`'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"`)
	// rewrites has nginx's escapes, and the variables that make another when they are joined.
	rewrites = strings.NewReplacer(`\t`, "\t", `\"`, `"`, `\'`, `'`, `\\`, `\`,
		"$uri$is_args$args", "$request_uri", "$uri$is_args$query_string", "$request_uri")
)

// ParseFormat reads the text of nginx's log_format, or the whole directive.
func ParseFormat(text string) (*Format, error) {
	if parts := directive.FindStringSubmatch(text); parts != nil {
		text = ""
		for _, piece := range quotedString.FindAllStringSubmatch(parts[1]+parts[2], -1) {
			text += piece[1] + piece[2]
		}
	}
	steps := parseSteps(strings.TrimSpace(rewrites.Replace(text)), 0)
	if len(steps) == 0 || steps[0].variable == "" {
		return nil, errors.New(`it has no variable, want one as nginx has, in single quotes: '$remote_addr [$time_local] "$request"'`)
	}
	for i, s := range steps[1:] {
		if before := steps[i]; before.stop == '$' && s.text == "" {
			return nil, fmt.Errorf("nothing parts $%s from $%s, want one name for both", before.variable, s.variable)
		}
	}
	return &Format{template{"the given format", steps, true}}, nil
}

// matcher has templates as a tree, so that the steps which they share are matched once.
type matcher struct {
	row   *row
	root  node
	tries int
}

type node struct {
	step
	// field is nil for a value that is passed over, and fits for one that can be anything.
	field *field
	fits  func(value string) bool
	// stretches is set if the value may have its stop in it.
	stretches bool
	next      []*node
	// ends is the template whose last step this is, or nil.
	ends *template
}

func newMatcher(r *row, templates ...template) *matcher {
	m := &matcher{row: r}
	for _, t := range templates {
		n := &m.root
		for _, s := range t.steps {
			at := slices.IndexFunc(n.next, func(other *node) bool { return other.step == s })
			if at < 0 {
				made := &node{step: s, fits: shapeOf(s), stretches: t.isOwn || s.isQuoted || s.variable == "remote_user"}
				if s.variable != "" && s.variable[0] != '_' {
					made.field = r.field(s.variable)
				}
				at, n.next = len(n.next), append(n.next, made)
			}
			n = n.next[at]
		}
		n.ends = &t
	}
	return m
}

// shapeOf returns a test of the values that a step can have, or nil. It tells formats apart, and finds where a value ends.
func shapeOf(s step) func(string) bool {
	switch s.variable {
	case "time", "start_time", "time_local", "time_iso8601":
		shortest := len("2006-01-02T15:04")
		if s.variable == "time_local" && s.stop == ' ' {
			shortest = len("02/Jan/2006:15:04:05 -0700")
		}
		return func(v string) bool { return len(v) >= shortest && isDigit(v[0]) && strings.IndexByte(v, '[') < 0 }
	case "status", "remote_port", "server_port":
		return func(v string) bool {
			return v == "-" || v == "-1" || len(v) <= len("65535") && strings.Trim(v, "0123456789") == ""
		}
	case "remote_addr":
		return isPeer
	case "_identity": // Not the bar or the padding of Docker Compose.
		return func(v string) bool { return v != "" && v != "|" }
	case "host":
		return isHost
	case "request":
		if s.stop == ' ' {
			return func(v string) bool { return v == "-" || strings.Contains(v, " HTTP/") }
		}
	}
	return nil
}

// isPeer takes an address, a list of them or a name, but none with the name of a file before it, and not the bar of Docker Compose.
func isPeer(v string) bool {
	if strings.IndexByte(v, ':') < 0 {
		return v != "" && v != "|" && v[0] != '(' && v[0] != escape
	}
	first, _, _ := strings.Cut(v, ",")
	return first == "unix:" || pipeline.ParseAddress(first).IsValid()
}

// isHost takes a name or an address, and its port. It does not take a time, syslog's tag, or the prefix of kubectl or grep.
func isHost(v string) bool {
	if strings.HasPrefix(v, "[") {
		return !strings.Contains(v, "/")
	}
	_, port, hasPort := strings.Cut(v, ":")
	return !hasPort || port != "" && strings.Trim(port, "0123456789") == ""
}

func isDigit(b byte) bool { return b-'0' <= 9 }

// match sets the fields of a line, and returns its template. If it has none, it sets nothing and returns nil.
func (m *matcher) match(line string) *template {
	m.tries = mostTries
	return m.matchAfter(&m.root, line)
}

func (m *matcher) matchAfter(before *node, rest string) *template {
	for _, n := range before.next {
		if len(rest) >= len(n.text) && rest[:len(n.text)] == n.text {
			if t := m.matchValue(n, rest[len(n.text):]); t != nil {
				return t
			}
		}
	}
	if t := before.ends; t != nil && (rest == "" || !t.isOwn && (rest[0] == ' ' || rest[0] == '\t')) {
		return t
	}
	return nil
}

// matchValue takes the shortest value after which the rest of the line matches.
func (m *matcher) matchValue(n *node, text string) *template {
	closing := 0
	switch {
	case n.variable == "":
		return m.matchAfter(n, text)
	case n.isQuoted && strings.HasPrefix(text, "-"): // Traefik leaves out the quotes of a value that is missing.
		return m.matchAfter(n, text[1:])
	case n.isQuoted != strings.HasPrefix(text, `"`) && n.stop != '"' && n.stop != 0, n.isQuoted && !strings.HasPrefix(text, `"`):
		return nil
	case n.isQuoted:
		text, closing = text[1:], 1
	}
	for end := -1; end < len(text) && m.tries > 0; m.tries-- {
		end = endOfValue(text, end+1, n.stop)
		if value := text[:end]; end+closing <= len(text) && (n.fits == nil || n.fits(value)) {
			if t := m.matchAfter(n, text[end+closing:]); t != nil {
				m.set(n, value)
				return t
			}
		}
		if !n.stretches {
			break
		}
	}
	return nil
}

// endOfValue returns the place of the next stop, or the end of the text. An escaped quote is none, nor is a space within a list.
func endOfValue(text string, from int, stop byte) int {
	for stop != 0 {
		next := strings.IndexByte(text[from:], stop)
		if next < 0 {
			break
		}
		at, escapes := from+next, 0
		for stop == '"' && escapes < at && text[at-escapes-1] == '\\' {
			escapes++
		}
		if escapes%2 == 0 && (stop != ' ' || at == 0 || text[at-1] != ',') {
			return at
		}
		from = at + 1
	}
	return len(text)
}

// set undoes escapes: Apache writes a quote as \", and nginx as \x22.
func (m *matcher) set(n *node, value string) {
	if n.field == nil {
		return
	}
	if n.field.uses != nil && strings.IndexByte(value, '\\') >= 0 {
		if plain, err := strconv.Unquote(`"` + value + `"`); err == nil {
			value = plain
		}
	}
	m.row.set(n.field, value)
}
