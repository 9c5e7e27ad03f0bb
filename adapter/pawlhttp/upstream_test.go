package pawlhttp_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// remote is pawl's own middleware, at a distance.
type remote struct {
	limit           *pawl.Limiter
	client          *http.Client
	passed, refused atomic.Int64
}

// newRemote has a server that sends only the fields which begin with one of the prefixes.
func newRemote(text string, roundTrip time.Duration, prefixes string, opts ...pawlhttp.TransportOption) *remote {
	u := &remote{limit: check.Must(pawl.New(policy(text)))}
	server := limited(u.limit, pawlhttp.Headers(pawlhttp.RateLimit, pawlhttp.XRateLimit))
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 1))
	travel := func() {
		mu.Lock()
		way := time.Duration(float64(roundTrip) * (0.4 + 0.2*random.Float64()))
		mu.Unlock()
		time.Sleep(way)
	}
	u.client = &http.Client{Transport: check.Must(pawlhttp.NewTransport(transportFunc(func(*http.Request) (*http.Response, error) {
		travel()
		w := get(server)
		response := &http.Response{StatusCode: w.Code, Header: http.Header{}}
		for name, values := range w.Header() {
			for prefix := range strings.FieldsSeq(prefixes) {
				if strings.HasPrefix(name, prefix) {
					response.Header[name] = values
				}
			}
		}
		if w.Code == http.StatusNoContent {
			u.passed.Add(1)
		} else {
			u.refused.Add(1)
		}
		travel()
		return response, nil
	}), keyed("unlimited"), opts...))}
	return u
}

// crawl has so many goroutines send requests for a time. It returns the share that passed of what a rate allows, and the share refused.
func (u *remote) crawl(goroutines int, span time.Duration, perSecond float64) (used, refused float64) {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(span, cancel)
	var running sync.WaitGroup
	for range goroutines {
		running.Go(func() {
			for ctx.Err() == nil {
				_ = fetch(ctx, u.client, "http://host/", nil) // The server counts.
			}
		})
	}
	running.Wait()
	passed, failed := float64(u.passed.Swap(0)), float64(u.refused.Swap(0))
	return passed / perSecond / span.Seconds(), failed / (passed + failed)
}

var hiddenLimits = []struct {
	policy    string
	perSecond float64
	span      time.Duration
}{
	{"100/s burst 10", 100, time.Minute},
	{"100/s burst 100", 100, time.Minute},
	{"10/s burst 2", 10, 5 * time.Minute},
	{"1/s burst 60", 1, time.Hour},
	{"500/s burst 50", 500, 30 * time.Second},
	{"fixed-window 50/s", 50, 2 * time.Minute},
	{"fixed-window 600/min", 10, 10 * time.Minute},
	{"sliding-window 200/10s", 200.0 / 11, 5 * time.Minute}, // It remembers a token for one more segment.
}

func TestClientFindsAHiddenRate(t *testing.T) {
	check.NeedsFullSize(t)
	for _, c := range hiddenLimits {
		for _, roundTrip := range []time.Duration{ms, 50 * ms} {
			synctest.Test(t, func(t *testing.T) {
				used, refused := newRemote(c.policy, roundTrip, "", pawlhttp.FindRate()).crawl(40, c.span, c.perSecond)
				t.Logf("%s at %v: %.1f%% used, %.1f%% refused", c.policy, roundTrip, 100*used, 100*refused)
				if used < 0.9 || refused > 0.05 {
					t.Error("want 90% used, and under 5% refused")
				}
			})
		}
	}
}

func TestClientFollowsARateThatChanges(t *testing.T) {
	check.NeedsFullSize(t)
	for _, fields := range []string{"", "Retry-After"} {
		synctest.Test(t, func(t *testing.T) {
			u := newRemote("20/s burst 10", 10*ms, fields, pawlhttp.FindRate())
			for _, perSecond := range []int64{20, 100, 10} {
				check.Is(t, u.limit.SetPolicy(pawl.GCRA(pawl.PerSecond(perSecond), 10)), nil)
				u.crawl(20, 2*time.Minute, 1)
				used, refused := u.crawl(20, 2*time.Minute, float64(perSecond))
				t.Logf("%d/s with %q: %.1f%% used, %.1f%% refused", perSecond, fields, 100*used, 100*refused)
				if used < 0.9 || refused > 0.05 {
					t.Error("want 90% used, and under 5% refused")
				}
			}
		})
	}
}

func TestClientThatFollowsHeadersIsHardlyRefused(t *testing.T) {
	check.NeedsFullSize(t)
	for _, c := range hiddenLimits {
		for _, fields := range []string{"Ratelimit", "X-Ratelimit"} {
			synctest.Test(t, func(t *testing.T) {
				used, refused := newRemote(c.policy, 10*ms, fields+" Retry-After", pawlhttp.FollowHeaders()).crawl(40, c.span, c.perSecond)
				t.Logf("%s with %s: %.1f%% used, %.2f%% refused", c.policy, fields, 100*used, 100*refused)
				// X-RateLimit does not tell how soon a bucket refills, if that is within a second.
				if refused > 0.002 || used < 0.9 && (fields == "Ratelimit" || strings.Contains(c.policy, "window")) {
					t.Error("want 90% used, and next to none refused")
				}
			})
		}
	}
}

func TestFieldsAsServersWriteThem(t *testing.T) {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // That of a bubble.
	later := start.AddDate(20, 0, 0)
	date := "Date: " + later.Format(http.TimeFormat) + "\n"
	for fields, want := range map[string]string{
		`RateLimit: "api";a=2;w=30`:                                                                       "0s 0s 0s 30s",
		`RateLimit: "a;r=0;t=9, b";r=5;t=1, "c"; R=1; T=20`:                                               "0s 0s 20s 20s",
		"RateLimit: limit=10, remaining=0, reset=7":                                                       "0s 7s 7s 7s",
		"RateLimit-Remaining: 1\nRateLimit-Reset: 1.5":                                                    "0s 0s 1.5s 1.5s",
		"X-Rate-Limit-Remaining: 0.0\nX-Rate-Limit-Reset: 86400":                                          "0s 1m0s 1m0s 1m0s",
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset-After: 3":                                            "0s 3s 3s 3s",
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: soon":                                               "0s 0s 0s 0s",
		"X-RateLimit-Remaining: NaN\nX-RateLimit-Reset: 5":                                                "0s 0s 0s 0s",
		"X-RateLimit-Remaining: 1e400\nX-RateLimit-Reset: 1e400":                                          "0s 0s 0s 0s",
		"Status: 403\nRetry-After: 4\nRateLimit: a;r=0;t=9":                                               "0s 4s 4s 4s",
		"Status: 429\nRetry-After: 1\nRateLimit: a;a=0;w=30":                                              "0s 1s 1s 1s",
		"Status: 529\nRetry-After: 4":                                                                     "0s 4s 4s 4s",
		"Status: 503\nRetry-After: 4\nRetry-After-Ms: 250":                                                "0s 250ms 250ms 250ms",
		"Age: 5\nRateLimit: a;r=0;t=9":                                                                    "0s 0s 0s 0s",
		"RateLimit: a;r=0":                                                                                "0s 1s 1s 1s",
		"RateLimit: a;r=0\nRateLimit-Policy: a;q=5;w=20":                                                  "0s 20s 20s 20s",
		"RateLimit-Remaining: 0;w=21600":                                                                  "0s 1m0s 1m0s 1m0s",
		"X-RateLimit-Remaining-Tokens: 0\nX-RateLimit-Reset-Tokens: 12ms":                                 "0s 12ms 12ms 12ms",
		"X-RateLimit-Remaining-Tokens: -1\nX-RateLimit-Reset-Tokens: 6m0s":                                "0s 0s 0s 0s",
		"X-RateLimit-Remaining-Tokens: 0\nX-RateLimit-Reset-Tokens: -5s":                                  "0s 0s 0s 0s",
		"Anthropic-RateLimit-Tokens-Remaining: 0\nAnthropic-RateLimit-Tokens-Reset: 9999-01-01T00:00:00Z": "0s 1m0s 1m0s 1m0s",
		"Status: 404\nRetry-After: 4":                                                                     "0s 0s 0s 0s",
		date + "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: " + fmt.Sprint(later.Unix()+8):               "0s 8s 8s 8s",
		date + "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: " + fmt.Sprint(later.UnixMilli()+9000):       "0s 9s 9s 9s",
		date + "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 2020-01-01T00:00:06Z":                        "0s 6s 6s 6s",
	} {
		synctest.Test(t, func(t *testing.T) {
			var times []string
			client := &http.Client{Transport: check.Must(pawlhttp.NewTransport(transportFunc(func(*http.Request) (*http.Response, error) {
				response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}
				for line := range strings.Lines(fields) {
					if name, value, _ := strings.Cut(strings.TrimSpace(line), ": "); times == nil && name == "Status" {
						response.StatusCode = check.Must(strconv.Atoi(value))
					} else if times == nil {
						response.Header.Add(name, value)
					}
				}
				times = append(times, time.Since(start).String())
				return response, nil
			}), keyed("unlimited"), pawlhttp.FollowHeaders(), pawlhttp.PauseOn(http.StatusForbidden)))}
			for range 4 {
				check.Is(t, fetch(t.Context(), client, "http://host/", nil), nil)
			}
			check.Equal(t, fields, strings.Join(times, " "), want)
		})
	}
}

func TestStrayRefusalsDoNotStopAClient(t *testing.T) {
	for every, least := range map[int]int{1_000_000: 11_000, 33: 3000} {
		synctest.Test(t, func(t *testing.T) {
			sent := 0
			client := &http.Client{Transport: check.Must(pawlhttp.NewTransport(transportFunc(func(*http.Request) (*http.Response, error) {
				time.Sleep(5 * ms)
				sent++
				if sent%every == 20 {
					return &http.Response{StatusCode: http.StatusTooManyRequests}, nil
				}
				return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Ratelimit": {`"api";r=1000;t=1`}}}, nil
			}), keyed("unlimited"), pawlhttp.FollowHeaders(), pawlhttp.FindRate()))}
			var before int
			for range 3 {
				before = sent
				for start := time.Now(); time.Since(start) < time.Minute; {
					check.Is(t, fetch(t.Context(), client, "http://host/", nil), nil)
				}
			}
			if sent-before < least {
				t.Errorf("with one in %d refused, %d were sent in the third minute, want %d", every, sent-before, least)
			}
		})
	}
}

func TestSpentHostFailsAShortDeadlineAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newRemote("fixed-window 1/min", 0, "Ratelimit", pawlhttp.FollowHeaders())
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		check.Is(t, fetch(ctx, u.client, "http://host/", nil), nil)
		check.Is(t, fetch(ctx, u.client, "http://host/", nil), context.DeadlineExceeded)
		check.Is(t, fetch(ctx, u.client, "http://other/", nil), nil)
		check.Is(t, ctx.Err(), nil)
		check.Is(t, check.Error(pawlhttp.NewTransport(nil, keyed("1/s"), pawlhttp.PauseOn(4030))), pawl.ErrInvalid, "4030")
	})
}
