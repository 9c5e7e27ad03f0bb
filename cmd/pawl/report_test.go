package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// outputs returns a report as text, as JSON and as a page.
func outputs(t *testing.T, log string, args ...string) (text, data, page string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.html")
	_, text, _ = command(log, append([]string{"replay", "-html", path}, args...)...)
	_, data, _ = command(log, append([]string{"replay", "-json"}, args...)...)
	return text, data, string(check.Must(os.ReadFile(path)))
}

func TestTextOfALogStaysText(t *testing.T) {
	const key = "<script>\x1b[2J\u009b\u202e\xff"
	text, data, page := outputs(t, "time,client\n1,"+key+"\n1,"+key+"\n"+key, "-policy", "1/s")
	mentions(t, text, `<script>\x1b[2J\u009b\u202e\xff`)
	mentions(t, page, "&lt;script&gt;", "<svg")
	isControl := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	check.Equal(t, "markup or control characters", strings.Contains(page, "<script") || strings.ContainsFunc(text+data+page, isControl), false)
}

func TestCredentialsAreNotWrittenOut(t *testing.T) {
	const secret = "sk-0123456789-abcdef-ghij"
	for attribute, value := range map[string]string{"header.authorization": "Bearer " + secret, "api_key": secret, "caller": "Bearer " + secret} {
		line := "1772442005," + value + "\n"
		log := "time," + attribute + "\n" + line + line + "soon," + value + "\n" + value + ",1772442005\n"
		text, data, page := outputs(t, log, "-policy", "1/s", "-key", attribute)
		check.Equal(t, text, strings.Contains(text+data+page, "abcdef"), false)
		mentions(t, text, pawl.RedactKey(value), "left out: 2")
	}
	text, _, _ := outputs(t, "time,client\n1,2001:db8:85a3:8d3::1\n1,2001:db8:85a3:8d3::2", "-policy", "1/s")
	mentions(t, text, "2001:db8:85a3:800::/56") // A long key that is no credential stays whole.
}

func TestPageHasRoundTicksAndCountsInWords(t *testing.T) {
	text, _, page := outputs(t, "time,client\n2026-03-02T09:56:07Z,a\n2026-03-02T10:51:00Z,a\n", "-policy", "1/s")
	mentions(t, text, "Format: CSV")
	mentions(t, page, "Format: CSV", ": 1 request, 0 refused")
	check.Same(t, "ticks", regexp.MustCompile(`>\d\d:\d\d<`).FindAllString(page, -1), ">10:00<", ">10:10<", ">10:20<", ">10:30<", ">10:40<", ">10:50<")
}

func TestSettleChargesTheTrueCost(t *testing.T) {
	const log = "time,client,asked,used\n1,a,60,10\n2,a,60,\n3,a,60,10\n4,b,10,100\n5,b,10,10\n"
	verdicts := func(args ...string) string {
		r := report(t, log, args...)
		return fmt.Sprint(r.Limits[0].Admitted, r.Keys)
	}
	policy := []string{"-policy", "100/day", "-cost", "asked"}
	check.Equal(t, "by the estimates", verdicts(policy...), "3 [{policy a 2 2}]")
	check.Equal(t, "settled", verdicts(append(policy, "-settle", "used")...), "3 [{policy a 1 1} {policy b 1 1}]")
	rules := file(t, "limits: [{name: tokens, key: client, cost: asked, policy: 100/day, shadow: true}, {name: calls, policy: 9/day}]")
	for _, flag := range []string{"used", "tokens=used", "asked=used"} {
		check.Equal(t, "a shadow, by -settle "+flag, verdicts("-rules", rules, "-settle", flag), "3 [{tokens a 1 1} {tokens b 1 1}]")
	}
}

func TestCommandHasItsOwnZones(t *testing.T) {
	source := check.Must(os.ReadFile("main.go")) // A machine that has zones of its own would not show it otherwise.
	mentions(t, string(source), `_ "time/tzdata"`)
	r := report(t, "time,client\n2026-03-02T22:59:00Z,a\n2026-03-02T23:01:00Z,a\n2026-03-03T00:01:00Z,a\n", "-policy", "calendar 1/day in Europe/Berlin")
	check.Equal(t, "admitted", r.Admitted, 2)
}

func TestCredentialIsKnownByItsField(t *testing.T) {
	const line = `{"ts":1772442005,"api_key":"sk-0123456789-abcdef-ghij","authority":"shop.eu.example.test"}` + "\n"
	text, data, page := outputs(t, line+line, "-policy", "1/s", "-field", "client=api_key")
	check.Equal(t, text, strings.Contains(text+data+page, "abcdef"), false)
	text, _, _ = outputs(t, line+line, "-policy", "1/s", "-field", "client=authority")
	mentions(t, text, "shop.eu.example.test")
}

func TestShortPasswordsOfUnreadableLinesAreHidden(t *testing.T) {
	for _, line := range []string{
		`GET /login?password=hunter2&a=1`, `https://bob:hunter2@a.test/`, `Authorization: Basic hunter2`, `{"Cookie":["a=1; sid=hunter2"]`,
		`{"log":"{\"password\": \"my hunter2\"`,
	} {
		text, data, page := outputs(t, combinedLine+"\n"+line, "-policy", "1/s")
		mentions(t, text, "left out: 1")
		check.Equal(t, text, strings.Contains(text+data+page, "hunter2"), false)
	}
}
