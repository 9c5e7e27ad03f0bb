package logs

import "regexp"

// This file has the formats that are read without a flag.

// A template is written as nginx's log_format is. A line has the first that it matches, or one that continues it, and may go on after that.
// A variable that begins with _ is passed over.
var (
	// ncsaStarts are the starts of an access log's line. Any of ncsaEnds may follow each.
	ncsaStarts = []string{
		`$remote_addr - [$_addresses] - $remote_user`, // Older versions of ingress-nginx.
		`$remote_addr - $remote_user`,
		`$remote_addr $_identity $user`,
		`$host $remote_addr - $remote_user`,
		`$host $remote_addr $_identity $user`,
		`$remote_addr - ""`, // Apache's user with an empty name.
		`$host $remote_addr - ""`,
	}
	ncsaEnds = []namedText{
		{ncsaName, ``},
		{ncsaName, ` $status $bytes`},
		{ncsaName, combined},
		{ncsaName, combined + ` "$http_x_forwarded_for"`},
		{"ingress-nginx", combined + ` $request_length $request_time [$proxy_upstream_name] [$_alternative] $upstream_addr`},
		{"ingress-nginx", combined + ` $request_length $request_time [$proxy_upstream_name] $upstream_addr`},
		{"Traefik", combined + ` $_count "$router" "$server_url" $duration`},
	}
	otherTemplates = []namedText{
		{"Apache's SSL requests", `[$time_local] $remote_addr $ssl_protocol $ssl_cipher "$request" $bytes`},
		{"Envoy", envoyStart + envoyEnd},
		{"Envoy", envoyStart + ` $response_code_details $_termination "$_failure"` + envoyEnd + istioEnd},
		{"Envoy", envoyStart + ` "$_mixer" "$_failure"` + envoyEnd + istioEnd},
		{"HAProxy", haproxyStart + ` "$request"`},
		{"HAProxy", haproxyStart + ` {$request_headers} "$request"`},
		{"HAProxy", haproxyStart + ` {$request_headers} {$response_headers} "$request"`},
		{"ALB", `$type ` + elb},
		{"ELB", elb},
	}
)

const (
	ncsaName   = "nginx or Apache"
	ncsaMiddle = ` [$time_local] "$request"`
	combined   = ` $status $bytes "$http_referer" "$http_user_agent"`

	envoyStart = `[$start_time] "$request" $status $response_flags`
	envoyEnd   = ` $bytes_received $bytes $duration $upstream_service_time "$http_x_forwarded_for" "$http_user_agent" ` +
		`"$http_x_request_id" "$authority" "$upstream_host"`
	istioEnd = ` $upstream_cluster $_upstream_local $_downstream_local $downstream_remote_address`

	haproxyStart = `$remote_addr_and_port [$time] $frontend $backend $timers $status $bytes $request_cookie $_cookie $termination $_connections $_queues`
	elb          = `$time_iso8601 $elb $remote_addr_and_port $target $_request_time $_target_time $_response_time $status $_target_status ` +
		`$bytes_received $bytes "$request" "$http_user_agent"`
)

type namedText struct{ name, text string }

func usualTemplates() (all []template) {
	var texts []namedText
	for _, start := range ncsaStarts {
		for _, end := range ncsaEnds {
			texts = append(texts, namedText{end.name, start + ncsaMiddle + end.text})
		}
	}
	for _, t := range append(texts, otherTemplates...) {
		all = append(all, template{name: t.name, steps: parseSteps(t.text, ' ')})
	}
	return all
}

// jsonFormats names the program that writes a field. The vocabulary does the rest.
var jsonFormats = map[string]string{
	"request.remote_ip": "Caddy", "request.remote_addr": "Caddy", "ClientHost": "Traefik", "ClientAddr": "Traefik",
	"EdgeStartTimestamp": "Cloudflare", "RayID": "Cloudflare", "response_flags": "Envoy",
}

const (
	w3cName, jsonName, csvName = "W3C", "JSON Lines", "CSV"
	dockerName, kubernetesName = "Docker's JSON", "Kubernetes' log"
)

// containerPrefix is what a container runtime puts before a line: a time, a stream, and whether the line is full or partial.
var containerPrefix = regexp.MustCompile(`^\d{4}-\d\d-\d\dT[^ ]+ (std(?:out|err)) ([FP])(?: |$)`)

// prefixes are what collectors put before a line. Each ends with its group.
var prefixes = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"timestamped lines", regexp.MustCompile(`^(\d{4}-\d\d-\d\dT[^ ]+ )`)},
	{"kubectl's output", regexp.MustCompile(`^(\[[\w.-]+/[\w./-]+\] )`)},
	{"Docker Compose's output", regexp.MustCompile(`^((?:\x1b\[[\d;]+m)?[\w.@-]+ +\|(?:\x1b\[0m | \x1b\[0m| ))`)},
	{"syslog", regexp.MustCompile(`^(<\d+>1 (?:[^ ]+ ){5}(?:-|\[.*?\]) )`)},
	{"syslog", regexp.MustCompile(`^((?:[^ "]+ +){0,5}?[^ "]+: )`)},
	{"grep's output", regexp.MustCompile(`^([^ ":]*log[^ ":]*:)`)},
	{"lines with a prefix", regexp.MustCompile(`^((?:[^ "]+ +){1,12}?)(?:\d+\.\d+\.\d+\.\d+|[\da-f]*:[\da-f]*:[\da-f:.]+) - `)},
}
