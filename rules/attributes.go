package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawl/pawl"
)

// Attributes is a request as a map. The names client, method, path, host and header.NAME are in lower case, and any other as the rules write it.
type Attributes map[string]string

// Attribute makes it a [pawl.Attributes].
func (a Attributes) Attribute(name string) string { return a[name] }

// kind says how the values of an attribute are brought into one form.
type kind uint8

const (
	plainKind kind = iota
	clientKind
	methodKind
	pathKind
	hostKind
)

var kinds = map[string]kind{"client": clientKind, "method": methodKind, "path": pathKind, "host": hostKind}

type attribute struct {
	name string
	kind kind
	// id is its place among those of the rules.
	id int
}

// attributeName returns a name in the form in which requests are asked for it.
func attributeName(text string) (string, error) {
	name := strings.TrimSpace(text)
	if lower := strings.ToLower(name); kinds[lower] != plainKind || strings.HasPrefix(lower, "header.") {
		name = lower
	}
	switch {
	case name == "":
		return "", errors.New("an attribute has no name")
	case strings.Contains(name, ","):
		return "", fmt.Errorf("the attribute %.40q has a comma, want a list in brackets", name)
	case strings.ContainsFunc(name, unicode.IsControl):
		return "", fmt.Errorf("the attribute %.40q has a control character", name)
	}
	return name, nil
}

// clean allocates nothing for a value that is clean.
func (k kind) clean(value string) string {
	value = strings.TrimSpace(value)
	switch k {
	case methodKind:
		return strings.ToUpper(value)
	case hostKind:
		if colon := strings.LastIndexByte(value, ':'); colon >= 0 && (strings.IndexByte(value, ':') == colon || strings.HasSuffix(value[:colon], "]")) {
			value = value[:colon]
		}
		return strings.ToLower(strings.Trim(value, "[]."))
	case pathKind:
		return cleanPath(value)
	default:
		return value
	}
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

// parseAddress returns the zero Addr for anything else. It looks first, as a failure of the parser allocates.
func parseAddress(text string) netip.Addr {
	if strings.IndexByte(text, ':') < 0 && (strings.Count(text, ".") != 3 || text[0] > '9' || text[len(text)-1] > '9') {
		return netip.Addr{}
	}
	addr, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	}
	return addr.Unmap().WithZone("")
}

// request is the attributes of one decision, each of which is asked for once. It is reused.
type request struct {
	source pawl.Attributes
	// values is by attribute.id. Those with an older serial are of earlier requests.
	values []value
	serial uint64
	// found is scratch space for selectors.
	found []int32
	// keys has the bytes of keys that are made of several values. It only grows, so those that it has given out never change.
	keys strings.Builder
}

type value struct {
	serial uint64
	text   string
	// addr is set once isParsed is.
	addr     netip.Addr
	isParsed bool
}

// keyBlock is the bytes that one allocation has for keys.
const keyBlock = 1024

func (r *request) begin(source pawl.Attributes, attributes int) {
	r.source = source
	r.serial++
	if len(r.values) < attributes {
		r.values = make([]value, attributes)
	}
}

func (r *request) value(a *attribute) *value {
	v := &r.values[a.id]
	if v.serial != r.serial {
		v.serial, v.text, v.isParsed = r.serial, a.kind.clean(r.source.Attribute(a.name)), false
	}
	return v
}

func (v *value) address() netip.Addr {
	if !v.isParsed {
		v.addr, v.isParsed = parseAddress(v.text), true
	}
	return v.addr
}

// keyPart leaves out what a client could vary to get another key.
func (r *request) keyPart(a *attribute) string {
	switch v := r.value(a); {
	case a.kind == pathKind:
		return withoutFinalSlash(v.text)
	case a.kind == clientKind && strings.IndexByte(v.text, ':') >= 0 && v.address().IsValid():
		return pawl.AddressKey(v.addr)
	default:
		return v.text
	}
}

// key joins several values by '|', and escapes that within them.
func (r *request) key(attributes []*attribute) string {
	switch len(attributes) {
	case 0:
		return ""
	case 1:
		return r.keyPart(attributes[0])
	}
	size := 0
	for _, a := range attributes {
		size += len(r.value(a).text) + 1
	}
	if r.keys.Cap()-r.keys.Len() < size {
		r.keys.Reset()
		r.keys.Grow(max(size, keyBlock))
	}
	start := r.keys.Len()
	for i, a := range attributes {
		if i > 0 {
			r.keys.WriteByte('|')
		}
		r.keys.WriteString(keyEscapes.Replace(r.keyPart(a)))
	}
	return r.keys.String()[start:]
}

var keyEscapes = strings.NewReplacer(`\`, `\\`, `|`, `\|`)

// parseCost reads a whole number, also as spreadsheets write one. A cost of 0, or none, is 1.
func parseCost(text string) (int64, error) {
	if text == "" {
		return 1, nil
	}
	digits := text
	if point := strings.IndexAny(text, ".,"); point > 0 && strings.Trim(text[point+1:], "0") == "" && len(text)-point != len(".000") {
		digits = text[:point]
	}
	cost, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || cost < 0 {
		return 0, fmt.Errorf("it is %.40q, want a whole number that is not negative, without separators", text)
	}
	return max(cost, 1), nil
}
