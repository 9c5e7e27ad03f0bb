package pawlhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// said returns the status, and the values of some fields.
func said(w *httptest.ResponseRecorder, fields ...string) string {
	parts := []string{fmt.Sprint(w.Code)}
	for _, field := range fields {
		parts = append(parts, strings.Join(w.Header().Values(field), ", "))
	}
	return strings.Join(parts, " | ")
}

func byPlan(r *http.Request) pawl.Policy {
	return map[string]pawl.Policy{"pro": policy("3/min"), "bad": pawl.GCRA(pawl.PerSecond(1), 0)}[r.Header.Get("Plan")]
}

func TestLayersChargeAllOrNoneAndNameTheRefuser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusal pawlhttp.Outcome
		h := pawlhttp.Layers(
			pawlhttp.Layer("address", keyed("10/h"), pawlhttp.Skip(func(r *http.Request) bool { return r.Header.Get("Inside") != "" })),
			pawlhttp.Layer("user", keyed("1/min"), pawlhttp.KeyByHeader("User"), pawlhttp.Plan(byPlan)),
			pawlhttp.Headers(pawlhttp.RateLimit, pawlhttp.XRateLimit),
			pawlhttp.OnRefusal(func(w http.ResponseWriter, r *http.Request, _ pawl.Decision) {
				refusal, _ = pawlhttp.Refusal(r.Context())
				w.WriteHeader(http.StatusTeapot)
			}),
		)(noContent)
		fields := []string{"RateLimit", "X-RateLimit-Remaining", "Retry-After"}
		check.Equal(t, "first", said(get(h, "User", "bob"), fields...), `204 | "address";a=9;w=360;r=9;t=360, "user";a=0;w=60;r=0;t=60 | 0 | `)
		check.Equal(t, "second", said(get(h, "User", "bob"), fields...), `418 | "address";a=9;w=360;r=9;t=360, "user";a=0;w=60;r=0;t=60 | 0 | 60`)
		check.Equal(t, "the refusal", fmt.Sprintln(refusal.Layer, refusal.Key, refusal.Cost, refusal.RetryAfter), "user bob 1 1m0s\n")
		check.Equal(t, "on another plan", said(get(h, "User", "bob", "Plan", "pro", "Inside", "yes"), "RateLimit", "RateLimit-Policy"),
			`204 | "user";a=1;w=40;r=1;t=40 | "user";q=3;w=60`)
		check.Equal(t, "an invalid plan", get(h, "Plan", "bad").Code, http.StatusServiceUnavailable)
		check.Equal(t, "a plan without layers", said(get(limited(keyed("1/s"), pawlhttp.Plan(byPlan)), "Plan", "pro"), "RateLimit-Policy"), `204 | "default";q=3;w=60`)
	})
}

func TestHandlerReadsAndSettlesItsLayers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []int64
		ctx, hangUp := context.WithCancel(t.Context())
		outer := pawlhttp.Layers(pawlhttp.Layer("tokens", keyed("1000/h"), pawlhttp.Cost(func(*http.Request) int64 { return 400 })))
		inner := pawlhttp.Layers(pawlhttp.Layer("skipped", keyed("1/h"), pawlhttp.Skip(func(*http.Request) bool { return true })))
		h := outer(inner(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			o, _ := pawlhttp.OutcomeOf(r.Context(), "tokens")
			seen = append(seen, o.Remaining)
			check.Equal(t, "the key", o.Key, "192.0.2.1")
			hangUp()
			check.Is(t, pawlhttp.Settle(r.Context(), "tokens", 100), nil)
			check.Is(t, pawlhttp.Settle(r.Context(), "tokens", 100), pawl.ErrInvalid, "already")
			check.Is(t, pawlhttp.Settle(r.Context(), "skipped", 100), nil)
			check.Is(t, pawlhttp.Settle(r.Context(), "tokns", 100), pawl.ErrInvalid, "tokns")
		})))
		serve(h, request("192.0.2.1:1").WithContext(ctx))
		get(h)
		check.Same(t, "remaining", seen, 600, 500)
	})
}

func TestDryRunOfLayersRefusesNobody(t *testing.T) {
	var reported []string
	h := pawlhttp.Layers(pawlhttp.Layer("user", keyed("1/h")), pawlhttp.DryRun(func(r *http.Request, key string, _ pawl.Decision) {
		o, _ := pawlhttp.Refusal(r.Context())
		reported = append(reported, o.Layer, key)
	}))(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		check.Is(t, pawlhttp.Settle(r.Context(), "user", 1), nil)
	}))
	get(h)
	check.Equal(t, "over the limit", said(get(h), "RateLimit"), "200 | ")
	check.Same(t, "reported", reported, "user", "192.0.2.1")
}

func TestMisplacedOptionsAreErrors(t *testing.T) {
	g := keyed("1/s")
	layer := pawlhttp.Layer("a", g)
	for cause, opts := range map[string][]pawlhttp.Option{
		"there are 0":    nil,
		"that name":      {layer, pawlhttp.Layer(" a ", g)},
		"Name has 0":     {pawlhttp.Layer("", g)},
		"nil":            {pawlhttp.Layer("a", nil)},
		"takes only":     {pawlhttp.Layer("a", g, pawlhttp.Headers())},
		"at least 0":     {layer, pawlhttp.MaxWait(-time.Second)},
		"within a Layer": {layer, pawlhttp.KeyByHeader("User")},
		"KeyedGate":      {pawlhttp.Layer("a", check.Must(pawl.New(policy("1/s"))), pawlhttp.Plan(byPlan))},
	} {
		check.Is(t, check.Error(pawlhttp.NewLayers(opts...)), pawl.ErrInvalid, cause)
	}
	check.Is(t, check.Error(pawlhttp.NewMiddleware(g, layer)), pawl.ErrInvalid, "Layers")
}

func TestLastAdmissionSaysWhenThereIsMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		accounts := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy("1/s burst 600")}}}))
		for want, g := range map[string]pawl.Gate{
			"t=1 | 600":   keyed("1/s burst 600"),
			"t=1 | 200":   keyed("3/s burst 600"),
			"t=60 | 60":   keyed("fixed-window 600/min"),
			"t=60 | 3600": keyed("interval-bucket 10/min capacity 600"),
			"t=2 | 1200":  keyed("1/2s burst 600 and 1000/min"),
			";t=1 | 600":  accounts,
			"r=0 | 0":     keyed("0/s burst 600"),
		} {
			h := limited(g, pawlhttp.Cost(func(*http.Request) int64 { return 600 }), pawlhttp.Headers(pawlhttp.RateLimit, pawlhttp.XRateLimit))
			if got := said(get(h), "RateLimit", "X-RateLimit-Reset"); !strings.HasSuffix(got, want) {
				t.Errorf("got %s, want it to end in %s", got, want)
			}
		}
	})
}

func TestStackedMiddlewaresShowTheTightest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, order := range [][2]string{{"2/hour", "100/s"}, {"100/s", "2/hour"}} {
			x := pawlhttp.Headers(pawlhttp.XRateLimit)
			h := pawlhttp.Middleware(keyed(order[0]), x)(limited(keyed(order[1]), x))
			for _, want := range []string{"204 | 2 | 1", "204 | 2 | 0", "429 | 2 | 0"} {
				check.Equal(t, order[0]+" outside", said(get(h), "X-RateLimit-Limit", "X-RateLimit-Remaining"), want)
			}
		}
	})
}
