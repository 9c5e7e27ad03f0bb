package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
	"github.com/pawl/pawl/internal/testkit/check"
)

const combinedLine = `192.0.2.7 - ann [02/Mar/2026:10:00:05 +0100] "POST /a%20b?q=1 HTTP/1.1" 201 33 "-" "Tool/1 (x y)"`

// formats has one request as each program writes it. Its key is of the client, method, path, status and the format's own attribute.
var formats = []struct{ name, header, line, attribute, value string }{
	{name: "nginx or Apache", line: combinedLine, attribute: "user", value: "ann"},
	{name: "nginx or Apache", line: combinedLine + ` "203.0.113.9"`, attribute: "header.x-forwarded-for", value: "203.0.113.9"},
	{name: "nginx or Apache", line: "shop.test:443 " + combinedLine, attribute: "host", value: "shop.test"},
	{name: "nginx or Apache", line: strings.Replace(combinedLine, "x y", `\x22x\x22`, 1), value: `Tool/1 ("x")`},
	{
		name: "ingress-nginx", line: combinedLine + ` 210 0.004 [shop-web-80] [] 10.1.0.4:8080 33 0.004 201 5f1c`,
		attribute: "proxy_upstream_name", value: "shop-web-80",
	},
	{
		name: "ingress-nginx", line: strings.Replace(combinedLine, "- ann", "- [192.0.2.7] - ann", 1) + ` 210 0.004 [shop-web-80] 10.1.0.4:8080 33 0.004 201`,
		attribute: "user", value: "ann",
	},
	{name: "Traefik", line: strings.Replace(combinedLine, `"-"`, "-", 1) + ` 17 "web@docker" "http://10.1.0.4:80" 3ms`},
	{
		name: "Traefik", line: `{"ClientAddr":"192.0.2.7:5120","ClientHost":"192.0.2.7","DownstreamStatus":201,"RequestMethod":"POST","RequestPath":"/a%20b?q=1",` +
			`"StartUTC":"2026-03-02T09:00:05Z","request_User-Agent":"Tool/1 (x y)","level":"info","msg":"","time":"2026-03-02T09:00:09Z"}`,
	},
	{
		name: "Caddy", line: `{"level":"info","ts":1772442005.0,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"10.0.0.1",` +
			`"client_ip":"192.0.2.7","method":"POST","host":"shop.test","uri":"/a%20b?q=1","headers":{"User-Agent":["Tool/1 (x y)"]}},"size":33,"status":201}`,
	},
	{
		name: "Envoy", line: `[2026-03-02T09:00:05.000Z] "POST /a%20b?q=1 HTTP/2" 201 - 12 33 4 3 "192.0.2.7" "Tool/1 (x y)" "9b2e" "shop.test" "10.1.0.4:80"`,
		attribute: "host", value: "shop.test",
	},
	{
		name: "Envoy", line: `[2026-03-02T09:00:05.000Z] "POST /a%20b?q=1 HTTP/1.1" 201 - via_upstream - "-" 12 33 4 3 "-" "Tool/1 (x y)" "9b2e" "shop.test" ` +
			`"10.1.0.4:80" inbound|80|| 127.0.0.6:41 10.1.0.4:80 192.0.2.7:5120 - default`,
	},
	{
		name: "HAProxy in syslog", line: `Mar  2 09:00:06 lb1 haproxy[41]: 192.0.2.7:5120 [02/Mar/2026:09:00:05.000] www app/a1 0/0/1/2/3 201 33 - - ---- 1/1/0/0/0 0/0 ` +
			`{shop.test} "POST /a%20b?q=1 HTTP/1.1"`, attribute: "backend", value: "app/a1",
	},
	{
		name: "ALB", line: `https 2026-03-02T09:00:05.000000Z app/lb/50dc 192.0.2.7:5120 10.1.0.4:80 0.001 0.002 0.000 201 201 12 33 ` +
			`"POST https://shop.test:443/a%20b?q=1 HTTP/1.1" "Tool/1 (x y)" ECDHE TLSv1.2 arn:tg "Root=1-5" "shop.test"`,
	},
	{
		name: "Cloudflare", line: `{"ClientIP":"192.0.2.7","ClientRequestMethod":"POST","ClientRequestURI":"/a%20b?q=1","ClientRequestUserAgent":"Tool/1 (x y)",` +
			`"EdgeEndTimestamp":1772442009000000000,"EdgeResponseStatus":201,"EdgeStartTimestamp":1772442005000000000,"RayID":"8a"}`,
	},
	{
		name: "W3C", header: "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(User-Agent) cs-uri-query\n",
		line: "2026-03-02\t09:00:05\tFRA2\t33\t192.0.2.7\tPOST\td1.test\t/a%20b\t201\tTool/1%20(x%20y)\tq=1",
	},
	{
		name: "W3C", header: "#Software: IIS\n#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) sc-status\n",
		line: "2026-03-02 09:00:05 10.1.0.4 POST /a%20b q=1 192.0.2.7 Tool/1+(x+y) 201", attribute: "query.q", value: "1",
	},
	{
		name: "CSV", header: `"@timestamp","remote_ip","http_method","url","status_code","user agent"` + "\n",
		line: `"Mar 2, 2026 @ 09:00:05.000",192.0.2.7,POST,"/a%20b?q=1",201,"Tool/1 (x y)"`,
	},
}

// readsTwice wants the log to have the request of formats twice.
func readsTwice(t *testing.T, log, attribute, value string, args ...string) replay.Report {
	t.Helper()
	r := report(t, log, append(args, "-policy", "1/h", "-key", "client,method,path,status,"+cmp.Or(attribute, "header.user-agent"))...)
	key := "192.0.2.7|POST|/a b|201|" + cmp.Or(value, "Tool/1 (x y)")
	check.Same(t, "keys of "+log, r.Keys, replay.Key{Limit: "policy", Key: key, Refused: 1, AtMost: 1})
	check.Equal(t, "the time, and unreadable lines", fmt.Sprint(r.To.Format(time.RFC3339Nano), r.Unreadable), "2026-03-02T09:00:05Z0")
	return r
}

func TestUsualFormatsNeedNoFlag(t *testing.T) {
	for _, f := range formats {
		check.Equal(t, f.line, readsTwice(t, f.header+f.line+"\n"+f.line, f.attribute, f.value).Format, f.name)
	}
}

func TestFormatsAreReadInsideWrappers(t *testing.T) {
	const stamp = "2026-03-02T11:11:11.123456789Z "
	for name, wrap := range map[string]func(string) string{
		"Docker's JSON": func(line string) string {
			return string(check.Must(json.Marshal(map[string]string{"log": line + "\n", "stream": "stdout", "time": strings.TrimSpace(stamp)})))
		},
		"Kubernetes' log": func(line string) string {
			return stamp + "stdout P " + line[:10] + "\n" + stamp + "stderr F \n" + stamp + "stdout F " + line[10:]
		},
		"timestamped lines":       func(line string) string { return stamp + line },
		"kubectl's output":        func(line string) string { return "[pod/web-7d/nginx] " + stamp + line },
		"Docker Compose's output": func(line string) string { return "web-1  | " + line },
	} {
		for _, f := range formats {
			if f.header == "" {
				mentions(t, readsTwice(t, wrap(f.line)+"\n"+wrap(f.line)+"\n", f.attribute, f.value).Format, " in "+name)
			}
		}
	}
}

func TestMessagesOfAServerAreNoRequests(t *testing.T) {
	const request = `{"level":"%s","ts":1772442005,"logger":"%s","msg":"m","request":{"remote_ip":"192.0.2.7"}}` + "\n"
	log := fmt.Sprintf(request, "info", "http.log.access") + fmt.Sprintf(request, "error", "http.log.error") + `{"level":"info","ts":1772442005,"msg":"serving"}`
	r := report(t, log, "-policy", "1/h")
	check.Equal(t, "requests, and lines left out", fmt.Sprint(r.Requests, r.Unreadable), "1 2")
}

func TestSpellingsOfATime(t *testing.T) {
	for _, text := range []string{
		"2026-03-02T09:00:00Z", "2026-03-02t10:00:00+01:00", "2026-03-02 04:00:00.000 -0500", "2026-03-02 09:00", "2026/03/02 09:00:00", "2.3.2026 09:00",
		"2026-03-02 9:00:00 AM", "20260302T090000Z", "Mon, 02 Mar 2026 09:00:00 GMT", "Mar 2, 2026 @ 09:00:00.000", "2026-03-02 10:00:00 +0100 CET m=+0.1",
		"2026-03-02 09:00:00,000", "1772442000", "1772442000.000", "1772442000000", "1772442000000000", "1772442000000000000", "1.772442000e+09",
	} {
		check.Equal(t, text, report(t, fmt.Sprintf(`{"ts":%q,"ip":"a"}`, text), "-policy", "1/s").From.Unix(), 1772442000)
	}
}

func TestFieldNamesAnAttribute(t *testing.T) {
	const line = `{"at":1772442005,"time":3,"client":"edge","peer":{"ip":"192.0.2.7"},"line":"x","request":"POST /a%20b HTTP/1.1","status":201,"ua":"Tool/1 (x y)"}` + "\n"
	r := readsTwice(t, line+line, "", "", "-field", "time=at", "-field", "client=peer.ip", "-field", "header.User-Agent=ua")
	check.Same(t, "the client's field", r.Fields["client"], "peer.ip")
	status, _, complaint := command(line, "replay", "-policy", "1/s", "-field", "client=peer.address")
	check.Equal(t, complaint, status, 1)
	mentions(t, complaint, `"peer.address"`, "The fields are: at, client, line, peer.ip")
}

func TestLogFormatIsThatOfNginx(t *testing.T) {
	const line = `1772442005.000|192.0.2.7|POST /a%20b?q=1|201|Tool/1 (x y)|plan=a|b` + "\n"
	for _, format := range []string{
		`$msec|$remote_addr|$request_method $request_uri|$status|$http_user_agent|plan=$plan`,
		"log_format own escape=default '$msec|${remote_addr}|$request_method '\n    '$uri$is_args$args|$status|$http_user_agent|plan=$plan';",
	} {
		readsTwice(t, line+line, "", "", "-log-format", format)
		r := report(t, line+combinedLine, "-log-format", format, "-policy", "1/s", "-key", "plan")
		mentions(t, fmt.Sprint(r.UnreadableLines), "2 it does not match -log-format")
	}
}

func TestTimeBeforeALineIsNoHost(t *testing.T) {
	status, _, complaint := command("2026-03-02T09:00:05.1Z "+combinedLine, "replay", "-policy", "1/s", "-key", "host")
	check.Equal(t, complaint, status, 1)
	mentions(t, complaint, `no line has a value for "host"`, "remote_addr")
}

func TestTextAroundAnAddressIsNoClient(t *testing.T) {
	for _, prefix := range []string{"access.log.1:", "logs/access.log.2.gz:", "\x00\x00\x00", "\x1b[36mweb-1  | \x1b[0m", "[pod/web-7d/nginx] "} {
		readsTwice(t, prefix+combinedLine+"\n"+combinedLine, "", "")
		readsTwice(t, prefix+"shop.test "+combinedLine+"\nshop.test "+combinedLine, "host", "shop.test")
		status, out, _ := command(prefix+combinedLine, "replay", "-policy", "1/s", "-key", "host")
		check.Equal(t, out, status, 1)
	}
	for start, want := range map[string]int{"12:192.0.2.7": 1, "192.0.2.7 (10.0.0.1)": 1, "unix:": 0, "::1": 0, "::1, 10.0.0.1": 0, "a.test": 0} {
		r := report(t, combinedLine+"\n"+strings.Replace(combinedLine, "192.0.2.7", start, 1), "-policy", "1/s")
		check.Equal(t, "unreadable lines with "+start, r.Unreadable, want)
	}
}

func TestLinesThatRunTogetherAreUnreadable(t *testing.T) {
	for _, start := range []string{combinedLine, combinedLine[:60]} {
		r := report(t, combinedLine+"\n"+start+combinedLine, "-policy", "1/s")
		check.Equal(t, "requests, and lines left out", fmt.Sprint(r.Requests, r.Unreadable), "1 1")
		mentions(t, r.UnreadableLines[0].Reason, "two requests")
	}
}

func TestEmptyUserOfApacheIsNone(t *testing.T) {
	line := strings.Replace(combinedLine, "ann", `""`, 1)
	readsTwice(t, line+"\nshop.test:443 "+line, "", "")
}
