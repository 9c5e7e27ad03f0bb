package logs

import (
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// This file says which fields give which attribute.

// spelling is a name that a field may have. part, unless it is nil, takes the attribute out of the field's value.
type spelling struct {
	name string
	part func(string) string
}

func spellings(part func(string) string, names string) (all []spelling) {
	for name := range strings.FieldsSeq(names) {
		all = append(all, spelling{name, part})
	}
	return all
}

const (
	requestLines = "request request_line http_request"
	targets      = "request_uri uri request.uri RequestPath ClientRequestURI url request_url request.url req.url http.url url.original httpRequest.requestUrl"
)

// vocabulary has the names of an attribute's field, the best first. Its own name comes before them, unless it is among them.
// Case and punctuation make no difference.
var vocabulary = map[string][]spelling{
	"time": spellings(nil, "StartUTC EdgeStartTimestamp time timestamp ts start_time time_iso8601 msec time_local datetime "+
		"timestamp_ms time_utc event_time TimeGenerated created_at date"),
	"client": slices.Concat(
		spellings(nil, "client_ip request.client_ip ClientHost c-ip remote_addr remote_ip request.remote_ip request.remote_addr remote_address "+
			"req.remoteAddress httpRequest.remoteIp downstream_remote_address ClientAddr client_address source_ip src_ip ip_address ip"),
		spellings(withoutPort, "remote_addr_and_port"),
		spellings(nil, "x_forwarded_for http_x_forwarded_for")),
	"method": slices.Concat(
		spellings(nil, "request_method http_method ClientRequestMethod cs-method req.method http.request.method httpRequest.requestMethod verb"),
		spellings(methodOf, requestLines)),
	"path": slices.Concat(spellings(nil, targets+" ClientRequestPath cs-uri-stem cs-uri url.path"), spellings(targetOf, requestLines)),
	"host": slices.Concat(
		spellings(nil, "http_host request_host ClientRequestHost x-host-header cs-host authority server_name vhost url.domain"),
		spellings(hostOf, targets), spellings(func(line string) string { return hostOf(targetOf(line)) }, requestLines)),
	"user": spellings(nil, "remote_user user_id username ClientUsername cs-username"),
	"status": spellings(nil, "status_code response_code DownstreamStatus EdgeResponseStatus sc-status http_status res.statusCode "+
		"http.response.status_code httpRequest.status"),
	"bytes": spellings(nil, "body_bytes_sent bytes_sent DownstreamContentSize EdgeResponseBytes sc-bytes response_size size"),

	"header.user-agent": spellings(nil, "ClientRequestUserAgent httpRequest.userAgent user_agent.original agent"),
	"header.referer":    spellings(nil, "ClientRequestReferer http_referrer referrer"),
}

// headerPrefixes go before the name of a header.
var headerPrefixes = []string{"headers.", "request.headers.", "req.headers.", "http_", "request_", "cs(", ""}

func spellingsOf(attribute string) []spelling {
	all := vocabulary[strings.ToLower(attribute)]
	if header, ok := strings.CutPrefix(attribute, "header."); ok {
		for _, prefix := range headerPrefixes {
			all = append(slices.Clip(all), spelling{name: prefix + header})
		}
	}
	if name, ok := strings.CutPrefix(attribute, "query."); ok {
		inQuery := func(query string) string {
			values, _ := url.ParseQuery(query) // As a server does, it keeps the pairs that it can read.
			return values.Get(name)
		}
		inTarget := func(target string) string {
			_, query, _ := strings.Cut(target, "?")
			return inQuery(query)
		}
		all = slices.Concat(spellings(nil, "arg_"+name), spellings(inQuery, "args query_string cs-uri-query query"),
			spellings(inTarget, targets+" path"), spellings(func(line string) string { return inTarget(targetOf(line)) }, requestLines))
	}
	if !slices.ContainsFunc(all, func(s spelling) bool { return s.name == attribute }) {
		all = append([]spelling{{name: attribute}}, all...)
	}
	return all
}

// fold leaves the letters and digits of a name, in lower case.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// withoutPort is for an address that surely has one, as an IPv6 address without brackets would not show.
func withoutPort(address string) string {
	return strings.Trim(address[:max(strings.LastIndexByte(address, ':'), 0)], "[]")
}

// methodOf and targetOf find nothing in garbage, which still came from its client.
func methodOf(requestLine string) string {
	return requestLine[:max(strings.IndexByte(requestLine, ' '), 0)]
}

func targetOf(requestLine string) string {
	_, target, _ := strings.Cut(requestLine, " ")
	if space := strings.LastIndexByte(target, ' '); space >= 0 && strings.HasPrefix(target[space:], " HTTP/") {
		return target[:space]
	}
	return target
}

// splitURL takes a target that may be a whole URL, and leaves out its query.
func splitURL(target string) (host, path string) {
	target, _, _ = strings.Cut(target, "?")
	if target != "" && target[0] != '/' {
		if _, rest, isURL := strings.Cut(target, "://"); isURL {
			host, path, _ = strings.Cut(rest, "/")
			return host, "/" + path
		}
	}
	return "", target
}

func hostOf(target string) string {
	host, _ := splitURL(target)
	return host
}

// pathOf returns the path that a server makes of a request's target.
func pathOf(target string) string {
	_, path := splitURL(target)
	if strings.IndexByte(path, '%') >= 0 {
		if decoded, err := url.PathUnescape(path); err == nil {
			return decoded
		}
	}
	return path
}
