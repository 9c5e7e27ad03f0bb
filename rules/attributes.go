package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pawl/pawl/pipeline"
)

// This file says how routers and handlers may read the value of each kind of attribute.
//
// A clean value has one reading. An odd one has several: a path with a doubled slash, HEAD, or a header that is repeated.
// A limit applies if any reading meets its when, and is lifted only if all of them meet an unless or an exempt.

// Attributes is a request as a map. The names client, method, path, host and header.NAME are in lower case, and any other as the rules write it.
type Attributes map[string]string

// Attribute makes it a [pawl.Attributes].
func (a Attributes) Attribute(name string) string { return a[name] }

type kind uint8

const (
	plainKind kind = iota
	clientKind
	methodKind
	pathKind
	hostKind
	queryKind
)

// networkName is the client again, but as a key it is the client's network.
const networkName = "client.network"

var kinds = map[string]kind{"client": clientKind, networkName: clientKind, "method": methodKind, "path": pathKind, "host": hostKind, "header.host": hostKind}

func kindOf(name string) kind {
	if strings.HasPrefix(name, "query.") {
		return queryKind
	}
	return kinds[name]
}

type attribute struct {
	// source is the name that requests are asked for.
	name, source string
	kind         kind
	// isVerbatim is set if only space around a value is ignored.
	isVerbatim bool
	// id is its place among those of the rules.
	id int
	// prefixes make the key of a client.
	prefixes pipeline.Prefixes
	// firstUse begins a message about it. It is empty if the rules do not name it.
	firstUse string
}

// isUsual reports whether the adapters give the attribute.
func (a *attribute) isUsual() bool {
	return a.kind != plainKind || strings.HasPrefix(a.name, "header.")
}

// attributeName returns a name in the form in which requests are asked for it.
func attributeName(text string) (string, error) {
	name := strings.TrimSpace(text)
	switch lower := strings.ToLower(name); {
	case kinds[lower] != plainKind || strings.HasPrefix(lower, "header."):
		name = lower
	case strings.HasPrefix(lower, "query."):
		name = "query." + name[len("query."):]
	}
	switch {
	case name == "" || name == "header." || name == "query.":
		return "", errors.New("an attribute has no name")
	case strings.Contains(name, ","):
		return "", fmt.Errorf("the attribute %.40q has a comma, want a list in brackets", name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return "", fmt.Errorf("the attribute %.40q has a control character", name)
	case strings.HasPrefix(name, "header.") && strings.Contains(name, " "):
		return "", fmt.Errorf("the attribute %.40q has a space, which no header's name has", name)
	}
	return name, nil
}

// reading is one way to read a value.
type reading struct {
	// text is as a strict router compares it, and loose as one that forgives the spelling does.
	text, loose string
	// addr is set once isParsed is.
	addr     netip.Addr
	isParsed bool
}

func (r *reading) address() netip.Addr {
	if !r.isParsed {
		r.addr, r.isParsed = pipeline.ParseAddress(r.text), true
	}
	return r.addr
}

// read returns the reading of a value as it stands. It allocates nothing for one that is clean.
func (a *attribute) read(value string) reading {
	if a.kind != queryKind && a.kind != pathKind {
		value = strings.TrimSpace(value)
	}
	switch a.kind {
	case methodKind:
		return reading{text: value, loose: strings.ToUpper(value)}
	case pathKind:
		return reading{text: value, loose: strings.ToLower(strings.ToUpper(value))} // Some small letters share a capital, as s and ſ do.
	case hostKind:
		return reading{text: strings.Trim(pipeline.WithoutPort(value), "[]"), loose: pipeline.Canonical(a.name, value)}
	default:
		return reading{text: value, loose: pipeline.Canonical(a.name, value)}
	}
}

var errDots = fmt.Errorf(`%w: its path has a "." or a "..", which routers read in different ways`, pipeline.ErrMalformed)

// appendReadings appends those of a value that are new. The first of a request's path is the one that makes its key.
func (a *attribute) appendReadings(readings []reading, value string) (_ []reading, err error) {
	add := func(r reading) {
		if !slices.ContainsFunc(readings, func(other reading) bool { return other.text == r.text }) {
			readings = append(readings, r)
		}
	}
	if a.kind == pathKind {
		tidy := tidyPath(value)
		if strings.Contains(tidy+"/", "/./") || strings.Contains(tidy+"/", "/../") {
			return readings, errDots
		}
		add(a.read(cleanPath(tidy)))
	}
	own := a.read(value)
	add(own)
	if a.kind == methodKind && own.loose == "HEAD" {
		add(a.read("GET"))
	}
	return readings, nil
}

// isClean reports whether a value is sure to have one reading, which is the value as it stands.
func (a *attribute) isClean(value string) bool {
	if a.kind == pathKind {
		return isPlainPath(value)
	}
	isSolid := func(b byte) bool { return ' ' < b && b < utf8.RuneSelf }
	return a.isVerbatim && (value == "" || isSolid(value[0]) && isSolid(value[len(value)-1]))
}

// isPlainPath reports whether a path is in lower case, and is sure to have one reading. Every request asks, so its loop has no branch.
func isPlainPath(p string) bool {
	var found uint8
	oddHere := oddAnywhere
	for i := range len(p) {
		class := pathBytes[p[i]]
		found |= class & oddHere
		oddHere = oddAnywhere | class>>1&oddAfterSlash
	}
	return found == 0 && (p == "" || p[0] == '/')
}

// These are the classes of a path's bytes. isPlainPath shifts the last into the one before it.
const (
	oddAnywhere uint8 = 1 << iota
	oddAfterSlash
	isSlash
)

var pathBytes = func() (classes [256]uint8) {
	for b := range classes {
		if b <= ' ' || b >= utf8.RuneSelf || 'A' <= b && b <= 'Z' || b == ';' || b == '\\' {
			classes[b] = oddAnywhere
		}
	}
	classes['.'], classes['/'] = oddAfterSlash, oddAfterSlash|isSlash
	return classes
}()

// tidyPath returns a path as the most forgiving servers take it: a backslash is a slash, and a semicolon begins a segment's parameters.
func tidyPath(p string) string {
	p = strings.ReplaceAll(strings.TrimSpace(p), `\`, "/")
	if strings.Contains(p, ";") {
		segments := strings.Split(p, "/")
		for i, segment := range segments {
			segments[i], _, _ = strings.Cut(segment, ";")
		}
		p = strings.Join(segments, "/")
	}
	if p != "" && p[0] != '/' {
		return "/" + p
	}
	return p
}

// cleanPath keeps a final slash, as net/http's router does.
func cleanPath(p string) string {
	if p == "" {
		return ""
	}
	if p[0] != '/' {
		p = "/" + p
	}
	clean := path.Clean(p)
	switch {
	case clean == "/" || p[len(p)-1] != '/':
		return clean
	case len(p) == len(clean)+1:
		return p
	}
	return clean + "/"
}

func withoutFinalSlash(p string) string {
	if len(p) > 1 {
		return strings.TrimSuffix(p, "/")
	}
	return p
}
