package pawlhttp

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// read is pipeline.Config.Read.
func (p *proxies) read(r *http.Request, attribute string, values []string) []string {
	switch attribute {
	case "client":
		return append(values, p.client(r))
	case "method":
		return append(values, r.Method)
	case "host", "header.host": // net/http moves it out of the header.
		return append(values, r.Host)
	case "path":
		values = append(values, cmp.Or(r.URL.Path, "/"))
		if r.URL.RawPath != "" { // chi routes by it.
			values = append(values, r.URL.RawPath)
		}
		return values
	}
	if name, ok := strings.CutPrefix(attribute, "header."); ok {
		return append(values, headerValues(r.Header, name)...)
	}
	if name, ok := strings.CutPrefix(attribute, "query."); ok {
		return appendQueryValues(values, r.URL.RawQuery, name)
	}
	return values
}

// headerValues is Header.Values for a name in lower case, which that would allocate for.
func headerValues(h http.Header, name string) []string {
	canonical := append(make([]byte, 0, 64), name...)
	for i, b := range canonical {
		if 'a' <= b && b <= 'z' && (i == 0 || canonical[i-1] == '-') {
			canonical[i] -= 'a' - 'A'
		}
	}
	return h[string(canonical)]
}

// appendQueryValues appends each value that some parser would find for a name.
// Go drops a pair that has a semicolon or a bad escape, and so may find none. Others keep it, or split it there.
func appendQueryValues(values []string, query, name string) []string {
	add := func(pair string, dropped bool) {
		key, value, _ := strings.Cut(pair, "=")
		if unescaped, err := url.QueryUnescape(key); err != nil || unescaped != name {
			return
		}
		unescaped, err := url.QueryUnescape(value)
		if err != nil {
			unescaped = value
		}
		values = append(values, unescaped)
		if (dropped || err != nil) && !slices.Contains(values, "") {
			values = append(values, "")
		}
	}
	for pair := range strings.SplitSeq(query, "&") {
		hasSemicolon := strings.Contains(pair, ";")
		add(pair, hasSemicolon)
		if hasSemicolon {
			for part := range strings.SplitSeq(pair, ";") {
				add(part, true)
			}
		}
	}
	return values
}
