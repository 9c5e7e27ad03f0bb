package pawl_test

import (
	"encoding/json"
	"flag"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestTextAsPeopleTypeIt(t *testing.T) {
	for clean, typed := range map[string][]string{
		"100/s": {
			"100/S", " 100 / s \n", "100 per second", "100 Per Sec", "100/1s", "100/1 second", "100/seconds", "100 req/s", "100r/s",
			"100 requests per second", "gcra 100/s", "GCRA: 100/s burst 100", "100.0/s", "100\u00a0/\ts\r\n", "100/1000ms", "100 rps", "100 QPS",
		},
		"100/s burst 20":  {"100/s, burst=20", "100/s,burst=20", "100/s BURST : 20", "100/s burst20", "100 per second, capacity 20", "100rps burst 20"},
		"1/2s":            {"0.5/s", ".5/s", "1 every 2s", "1 per 2 seconds"},
		"3/2s burst 2":    {"1.5/s"},
		"5/min":           {"5/m", "5 per minute", "5/mins", "5/60s", "5 rpm", "5/MIN", "5 RPM", "5 PER MINUTE", "5/1m"},
		"5/h":             {"5/hour", "5/hr", "5/1h", "5 an hour"},
		"5/day":           {"5/d", "5/24h", "5 per day", "5 a day"},
		"5/1h30m":         {"5/90min", "5/1.5h"},
		"5/250ms":         {"5/0.25s", "5 / 250 MS"},
		"5/100µs":         {"5/100us"},
		"unlimited":       {" Unlimited\n", "unlimited and unlimited"},
		"1/s and 100/min": {"1/s AND 100/min", "1/s, and 100/min", "1/s and unlimited and 100/min", "1/s, 100/min", "1/second;100/minute;", "1 rps,100 rpm"},
		"1000/s":          {"1k/s", "1K per second", "1_000/s", "1 k/s", "1k rps", "0.001M/s"},

		"1500000/day burst 2000000": {"1.5M/day burst 2M", "1.5 M PER DAY, BURST=2 M", "1.5m/d burst 2m"},
		"2000000/min":               {"2M/m", "2M RPM", "2Mrpm", "2M req/min"},

		"10000/day burst 1500 and 5/s burst 2": {"10_000/day, burst 1.5k, 5/s, burst=2", "10k/day burst 1_500 ; 5/s burst 2"},
		"calendar 1000/month in Europe/Berlin": {"Calendar 1k per month in europe/berlin", "calendar-window 1000/mo, IN EUROPE / BERLIN"},

		"5/s and calendar 7/week in America/New_York": {"5/s, calendar 7 a week in america/new york"},
		"calendar 7/day in UTC and 5/s":               {"calendar 7/1d in utc, 5/s"},

		"token-bucket 5/s capacity 9":      {"TokenBucket 5/s burst 9", "token_bucket 5/s capacity=9", "Token Bucket 5 per second, capacity 9"},
		"interval-bucket 5/s capacity 5":   {"interval-bucket 5/s"},
		"leaky-bucket 5/s queue 0":         {"leaky bucket 5/s queue=0"},
		"fixed-window 5/min":               {"Fixed Window 5 per minute"},
		"sliding-window 5/s segments 10":   {"sliding-window 5/s"},
		"warm-up 5/s over 1m30s":           {"warmup 5/s over 90 seconds", "warm up 5/s, over=1m 30s"},
		"0/s burst 1 and fixed-window 1/s": {},
	} {
		for _, text := range append(typed, clean) {
			p, err := pawl.ParsePolicy(text)
			check.Is(t, err, nil)
			check.Equal(t, text, p.String(), clean)
		}
	}
}

func TestUnclearTextIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"": "no rate", "100": "no rate", "1,5/s": "ambiguous", "1,000/s": "ambiguous", "5/1,5s": "ambiguous",
		"100/s brust 20": "brust", "100/s burst": "burst is", "100/s burst 2.5": "whole number", "100/s burst 1,000": "whole number",
		"100/s burst 0": "burst is 0", "100/s 20": "follows the rate", "100/s burst 5 burst 6": "one whole number",
		"-5/s": "negative", "gcra-5/s": "negative", "5/-1s": "negative", "5/0s": "period is 0s", "0/s": "burst is 0",
		"5/": "unit", "10/1 30s": "unit", "5/mss": "unit", "100/1s0.5ns": "whole nanoseconds", "warm-up 5/s over 5m s": "want a number",
		"5/10": "unit", "5/fortnight": "unit", "5/month": "differ in length", "1e3/s": "1e3", "1 000/s": "1 000",
		"99999999999999999999/s": "too large", "99999999999/s": "10^10", "5/0.1ns": "whole nanoseconds",
		"bucket 5/s": "not a kind", "fixed-window 0.5/s": "whole number", "fixed-window 5/s burst 2": "takes nothing",
		"warm-up 5/s": "missing", "warm-up 5/s over 30": "unit", "5/s and": "and",
		"5/s burst 1,000/day": "whole number", "1_0/s": "1_0", "5k5/s": "5k5", "5/s;;6/s": "no rate", "5/s burst 1.0005k": "whole number",
		"calendar 5/month": "time zone is missing", "calendar 5/month in Mars/Olympus": `"Mars/Olympus"`, "calendar 5/day in Local": "Local",
		"calendar 5/h in UTC": "day, week or month", "calendar 5/2 days in UTC": "day, week or month", "calendar 0/day in UTC": "at least 1",
		"calendar 5/day in ../UTC": "time zone", "calendar 5/day burst 2 in UTC": "takes nothing", "5/month in UTC": "calendar",
		strings.Repeat("1/s and ", 2000): "bytes",
	} {
		t.Run(text[:min(len(text), 30)], func(t *testing.T) { check.Is(t, check.Error(pawl.ParsePolicy(text)), pawl.ErrInvalid, cause) })
	}
}

func TestCapitalMIsNoUnitOfTime(t *testing.T) {
	for _, text := range []string{
		"1000/M", "1000 per M", "1000perM", "5/1M", "10/2 M", "1 every 1.5M", "1M/M", "5/M burst 2", "5/1h30M",
		"5/s, 1000/M", "1000/M and 5/s", "fixed-window 5/M", "warm-up 5/s over 1M", "calendar 1000/M in UTC",
	} {
		t.Run(text, func(t *testing.T) {
			check.Is(t, check.Error(pawl.ParsePolicy(text)), pawl.ErrInvalid, "M may mean", `"min"`, "month")
		})
	}
}

func TestPoliciesTravelAsJSONAndFlags(t *testing.T) {
	var decoded []pawl.Policy
	check.Is(t, json.Unmarshal(check.Must(json.Marshal(everyPolicy)), &decoded), nil)
	check.Same(t, "decoded", decoded, everyPolicy...)
	check.Is(t, check.Error(json.Marshal(pawl.Policy{})), pawl.ErrInvalid)

	p := pawl.Unlimited()
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Var(&p, "limit", "")
	check.Mentions(t, flags.Parse([]string{"-limit", "5/s burst 2", "-limit", "5/s brust 3"}), "brust")
	check.Same(t, "rules", p.Rules(), pawl.Rule{Kind: pawl.KindGCRA, Rate: pawl.PerSecond(5), Param: 2})
}

func TestFloatRate(t *testing.T) {
	for perSecond, want := range map[float64]string{
		0: "0/s", 0.5: "1/2s", 1.0 / 3: "1/3s", 2.5: "5/2s", 0.1: "1/10s", 100: "100/s", 1e10: "10000000000/s", 1.0 / 86400: "1/day",
	} {
		check.Equal(t, want, check.Must(pawl.FloatRate(perSecond)).String(), want)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		want := math.Pow(10, random.Float64()*16-6)
		rate := check.Must(pawl.FloatRate(want))
		check.Must(pawl.New(pawl.GCRA(rate, 1)))
		if got := float64(rate.Count) / rate.Per.Seconds(); math.Abs(got/want-1) > 2e-9 {
			t.Errorf("%v became %v", want, rate)
		}
	}
	for _, bad := range []float64{-1, 1e-9, 1e-300, 2e10, math.Inf(1), math.NaN()} {
		check.Is(t, check.Error(pawl.FloatRate(bad)), pawl.ErrInvalid)
	}
}
