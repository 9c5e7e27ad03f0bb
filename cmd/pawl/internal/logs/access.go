package logs

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// The attributes of an access log, in the order of accessNames.
const (
	hostField = iota
	clientField
	userField
	methodField
	pathField
	statusField
	bytesField
	refererField
	agentField
	forwardedField
	accessFields
)

var accessNames = [accessFields]string{"host", "client", "user", "method", "path", "status", "bytes", "header.referer", "header.user-agent", "header.x-forwarded-for"}

var errNotAccess = errors.New(`it is not as in an access log, want client - user [time] "request" status bytes`)

// accessParser reads the common and combined formats of nginx and Apache, also with a virtual host in front.
type accessParser struct {
	// places has the index of each field among the values, or -1. last is the last field that is wanted.
	places [accessFields]int
	last   int
}

func newAccessParser(r *Reader) *accessParser {
	p := new(accessParser)
	for field, name := range accessNames {
		p.places[field] = r.indexOf(name)
		if p.places[field] >= 0 {
			p.last = field
		}
	}
	return p
}

func isAccessLine(line string) bool {
	text, err := newAccessParser(new(Reader)).parse(line, nil)
	_, badTime := time.Parse(accessLayout, text)
	_, badISO := time.Parse(time.RFC3339, text)
	return err == nil && (badTime == nil || badISO == nil)
}

func (p *accessParser) parse(line string, values []string) (string, error) {
	set := func(field int, value string) {
		if p.places[field] >= 0 && value != "-" {
			values[p.places[field]] = value
		}
	}
	end := strings.Index(line, `] "`)
	start := strings.LastIndex(line[:max(end, 0)], " [") // The user's name is the client's to choose, and may have a bracket.
	if start < 0 {
		return "", errNotAccess
	}
	prefix, client, user := splitStart(line[:start])
	request, rest, ok := cutQuoted(line[end+len("] "):])
	if !ok || user == "" {
		return "", errNotAccess
	}
	if !strings.Contains(prefix, " ") {
		set(hostField, prefix)
	}
	set(clientField, client)
	set(userField, user)
	// Garbage in place of a request still came from its client.
	if method, target, ok := strings.Cut(request, " "); ok {
		if protocol := strings.LastIndex(target, " HTTP/"); protocol >= 0 {
			target = target[:protocol]
		}
		set(methodField, method)
		set(pathField, target)
	}
	for field := statusField; field <= p.last; field++ {
		var value string
		rest = strings.TrimLeft(rest, " ")
		if field <= bytesField {
			value, rest, _ = strings.Cut(rest, " ")
		} else {
			value, rest, _ = cutQuoted(rest)
		}
		set(field, value)
	}
	return line[start+len(" [") : end], nil
}

// splitStart reads what comes before the time. A prefix is a virtual host, or what a collector of logs has put in front.
// user is empty if the client cannot be told.
func splitStart(text string) (prefix, client, user string) {
	client, rest, _ := strings.Cut(text, " ")
	if identity, user, _ := strings.Cut(rest, " "); identity == "-" || !strings.Contains(user, " ") {
		return "", client, user
	}
	for at := len(client) + 1; at < len(text); at += len(client) + 1 {
		client, rest, _ = strings.Cut(text[at:], " ")
		if _, err := netip.ParseAddr(client); err == nil && strings.HasPrefix(rest, "- ") && text[max(at-2, 0)] != ',' {
			return text[:at-1], client, rest[len("- "):]
		}
	}
	if fields := strings.Split(text, " "); len(fields) == 4 && !strings.HasSuffix(fields[0], ",") { // A virtual host, before any kind of client.
		if _, err := netip.ParseAddr(fields[0]); err != nil {
			return fields[0], fields[1], fields[3]
		}
	}
	return "", "", ""
}

// cutQuoted takes a quoted field from the start of a text. Apache escapes a quote as \", and nginx as \x22.
func cutQuoted(text string) (field, rest string, ok bool) {
	if text == "" || text[0] != '"' {
		return "", "", false
	}
	if end := strings.IndexByte(text[1:], '"') + 1; end > 0 && strings.IndexByte(text[:end], '\\') < 0 {
		return text[1:end], text[end+1:], true
	}
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			field, err := strconv.Unquote(text[:i+1])
			if err != nil {
				field = text[1:i]
			}
			return field, text[i+1:], true
		}
	}
	return "", "", false
}
