package pawlhttp_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func following(base http.RoundTripper, opts ...pawlhttp.TransportOption) *http.Client {
	return &http.Client{Transport: check.Must(pawlhttp.NewTransport(base, keyed("unlimited"), append(opts, pawlhttp.FollowHeaders())...))}
}

// hammer has so many goroutines for each URL request it for a time. A # in a URL stands for a new word each time.
func hammer(client *http.Client, goroutines int, span time.Duration, urls ...string) {
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(span, cancel)
	var running sync.WaitGroup
	for i := range goroutines * len(urls) {
		running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				_ = fetch(ctx, client, strings.Replace(urls[i%len(urls)], "#", strings.Map(func(c rune) rune { return c + 'a' - '0' }, strconv.Itoa(n*1000+i)), 1), nil)
			}
		})
	}
	running.Wait()
}

func inBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func TestEveryAPIIsFollowed(t *testing.T) {
	for name := range dialects {
		for _, size := range []float64{5, 40, 400} {
			for _, isWindow := range []bool{false, true} {
				if name == "Shopify" && isWindow { // It has only buckets, and its field has no reset by which to tell.
					continue
				}
				inBubble(t, fmt.Sprint(name, ",", size, ",window=", isWindow), func(t *testing.T) {
					const per, periods = 20 * time.Second, 10
					a := newAPI(name, map[string]*meter{"requests": {limit: size, per: per, isWindow: isWindow}})
					hammer(following(a), 20, periods*per, "http://api.test/v1/things/#")
					used := float64(a.passed["requests"]) / (periods * size)
					if used < 0.9 || a.refused > 0 {
						t.Errorf("%.0f%% used and %d refused, want 90%% and none", 100*used, a.refused)
					}
				})
			}
		}
	}
}

func TestSpentBudgetHoldsOnlyItsOwnRoutes(t *testing.T) {
	for name, c := range map[string]struct{ tight, wide string }{
		"GitHub":  {"/api/v3/search/issues?q=#", "/api/v3/repos/#/issues"},
		"Okta":    {"/api/v1/logs", "/api/v1/users/#"},
		"IETF":    {"/v1/search", "/v1/items/#"},
		"Discord": {"/api/v10/channels/1001/messages", "/api/v10/channels/2002/messages"},
	} {
		synctest.Test(t, func(t *testing.T) {
			a := newAPI(name, map[string]*meter{"tight": {limit: 30, per: time.Minute, isWindow: true}, "wide": {limit: 600, per: time.Minute, isWindow: true}})
			a.draws = func(r *http.Request) []string {
				return []string{map[bool]string{true: "tight", false: "wide"}[strings.HasPrefix(c.tight, r.URL.Path)]}
			}
			hammer(following(a, pawlhttp.FindRate(), pawlhttp.PauseOn(http.StatusForbidden)), 20, 3*time.Minute-time.Second, "http://api.test"+c.tight, "http://api.test"+c.wide)
			t.Logf("%s: %v passed, %d refused", name, a.passed, a.refused)
			if name == "GitHub" || name == "Discord" { // Their first answer says that there are several.
				check.Equal(t, name+": refused", a.refused, 0)
			}
			check.Equal(t, name+": both are used", a.passed["tight"] >= 85 && a.passed["wide"] >= 1750, true)
		})
	}
}

func TestRequestsToAnotherRouteCostABudgetNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI("IETF", map[string]*meter{"search": {limit: 30, per: time.Minute, isWindow: true}, "items": {limit: 600, per: time.Minute, isWindow: true}})
		a.draws = func(r *http.Request) []string { return []string{path.Base(r.URL.Path)} }
		client := following(transportFunc(func(r *http.Request) (*http.Response, error) {
			takes, _ := time.ParseDuration(r.URL.RawQuery)
			defer time.Sleep(takes)
			return a.judge(r), nil
		}))
		get := func(target string) { check.Must(0, fetch(t.Context(), client, "http://api.test/"+target, nil)) }
		began := time.Now()
		get("search")
		// These all leave as if they drew on the one budget that is known. Its last count comes before the routes are told apart.
		var running sync.WaitGroup
		for _, target := range append([]string{"search?300ms", "search?100ms"}, slices.Repeat([]string{"items?200ms"}, 27)...) {
			running.Go(func() { get(target) })
			synctest.Wait()
		}
		running.Wait()
		for range 27 {
			get("search")
		}
		check.Equal(t, "within the first window", time.Since(began) < 30*time.Second, true)
		check.Equal(t, "refused", a.refused, 0)
	})
}

func TestBudgetsWithOneLimitAndNoNameAreToldApartByTheirResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const span = 10 * time.Minute
		a := newAPI("Okta", map[string]*meter{"a": {limit: 20, per: 30 * time.Second, isWindow: true}, "b": {limit: 20, per: 20 * time.Second, isWindow: true}})
		a.draws = func(r *http.Request) []string { return []string{path.Base(r.URL.Path)} }
		hammer(following(a), 1, span, "http://api.test/a", "http://api.test/b")
		if a.passed["a"] < 360 || a.passed["b"] < 540 || a.refused > 20 {
			t.Errorf("%v passed and %d were refused, want 90%% of 400 and of 600, and 20 refusals at most", a.passed, a.refused)
		}
	})
}

func TestSecondLimitIsNotHammered(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusTooManyRequests} {
		for _, isWindow := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				a := newAPI("GitHub", map[string]*meter{"core": {limit: 50_000, per: time.Hour, isWindow: true}})
				a.hidden, a.hiddenStatus = &meter{limit: 300, per: time.Minute, isWindow: isWindow}, status
				hammer(following(a, pawlhttp.PauseOn(http.StatusForbidden)), 20, 10*time.Minute, "http://api.test/repos/#")
				t.Logf("%d, a window: %v: %d passed, %d refused", status, isWindow, a.passed["core"], a.refused)
				check.Equal(t, "85% used, and under 200 refused", a.passed["core"] >= 2550 && a.refused < 200, true)
			})
		}
	}
}

func TestFieldsThatLieDoNotMakeAClientHammer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := 0
		hammer(following(transportFunc(func(*http.Request) (*http.Response, error) {
			sent++
			time.Sleep(ms)
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Ratelimit": {"a;r=0;t=0"}}}, nil
		})), 1, 10*time.Minute, "http://api.test/")
		check.Equal(t, fmt.Sprint(sent, " are under 700"), sent < 700, true)
	})
}

func TestCostIsNotTakenForRequests(t *testing.T) {
	for _, name := range []string{"GitHub", "OpenAI"} {
		synctest.Test(t, func(t *testing.T) {
			a := newAPI(name, map[string]*meter{"requests": {limit: 600, per: time.Minute, isWindow: true}})
			hammer(following(a, pawlhttp.Classify(func(_ *http.Request, host string) (string, int64) { return host, 1000 })), 20, 10*time.Minute-time.Second, "http://api.test/")
			check.Equal(t, name+": passed", a.passed["requests"], 6000)
			check.Equal(t, name+": refused", a.refused, 0)
		})
	}
}

// askAll is what a user writes for a batch of prompts, here each a number of tokens.
func askAll(ctx context.Context, client *http.Client, prompts []int, progress func(int)) ([]int, error) {
	const address = "https://api.test/v1/messages"
	return executor.Map(ctx, prompts, func(ctx context.Context, prompt int) (int, error) {
		request := check.Must(http.NewRequestWithContext(ctx, http.MethodPost, address, nil))
		request.Header.Set("Tokens", strconv.Itoa(prompt))
		response, err := client.Do(request)
		if err == nil && errors.Join(response.Body.Close()) == nil && response.StatusCode != http.StatusOK {
			err = errors.New("refused")
		}
		return prompt, err
	}, executor.MapConfig{Gate: check.Must(pawlhttp.UpstreamGate(client.Transport, "POST "+address)), Retry: executor.Backoff{Attempts: 10}, Progress: progress})
}

func TestBatchOfPrompts(t *testing.T) {
	count := 20_000
	if os.Getenv("PAWL_TEST_LONG") != "" {
		count = 200_000
	} else if testing.Short() {
		t.Skip("it takes too long under the race detector")
	}
	random, prompts := rand.New(rand.NewPCG(3, 3)), make([]int, count)
	for i := range prompts {
		prompts[i] = 50 + int(min(700*math.Exp(0.8*random.NormFloat64()), 16_000)) // The mean is about 1,000.
	}
	for i := range 16 {
		name, binding, isWindow, others := []string{"OpenAI", "Anthropic"}[i&1], []string{"requests", "tokens"}[i>>1&1], i&4 != 0, 0.3*float64(i>>3)
		inBubble(t, fmt.Sprint(name, ",", binding, ",window=", isWindow, ",others=", others), func(t *testing.T) {
			perMinute := float64(count) / 40
			meters := map[string]*meter{"requests": {limit: 3 * perMinute}, "tokens": {limit: 3000 * perMinute}}
			for _, m := range meters {
				m.per, m.isWindow = time.Minute, isWindow
			}
			m := meters[binding]
			m.limit, m.othersShare = m.limit/3, others
			a, start := newAPI(name, meters), time.Now()
			a.latency = 2 * time.Second
			results, err := askAll(t.Context(), following(a), prompts, nil)
			check.Is(t, err, nil)
			check.Equal(t, "results", len(results), count)
			// A bucket is full at the start, and a window's whole limit is there from its start.
			periods := time.Since(start).Minutes() + 1
			if isWindow {
				periods = math.Ceil(periods-1) - 1 + m.used/m.limit
			}
			used := map[string]float64{"requests": float64(count), "tokens": a.tokens}[binding] / (m.limit * periods * (1 - others))
			refused := float64(a.refused) / float64(count)
			t.Logf("%.1f%% used, %.3f%% refused", 100*used, 100*refused)
			if others == 0 && (used < 0.97 || refused >= 0.001) || used < 0.9 || refused >= 0.01 {
				t.Error("want 97% used and under 0.1% refused, or beside others 90% of the rest and under 1%")
			}
		})
	}
}

func TestQueueWaitsForBudgetsWithoutGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apis := map[string]*api{}
		for _, host := range []string{"a.test", "b.test"} {
			apis[host] = newAPI("GitHub", map[string]*meter{"core": {limit: 50, per: time.Minute, isWindow: true}})
		}
		client := following(transportFunc(func(r *http.Request) (*http.Response, error) { return apis[r.URL.Host].RoundTrip(r) }))
		e := check.Must(executor.New(executor.Config{Workers: 8}))
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: check.Must(pawlhttp.UpstreamGate(client.Transport, ""))}))
		submit := func(host string, count int) {
			for range count {
				check.Must(q.Submit(func(ctx context.Context) error { return fetch(ctx, client, "http://"+host+"/repos/a", nil) }, executor.Key(host)))
			}
		}
		submit("a.test", 500)
		time.Sleep(30 * time.Second)
		check.Equal(t, "tasks that hold a worker while their host is spent", e.Stats().Running, 0)
		submit("b.test", 50)
		time.Sleep(10 * time.Second)
		synctest.Wait()
		check.Equal(t, "passed at the other host", apis["b.test"].passed["core"], 50)
		check.Is(t, e.Shutdown(t.Context()), nil)
		check.Equal(t, "passed", apis["a.test"].passed["core"], 500)
		check.Equal(t, "refused", apis["a.test"].refused, 0)
	})
}

func TestTaskThatSendsNothingGivesItsPlaceBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI("OpenAI", map[string]*meter{"requests": {limit: 5, per: time.Minute, isWindow: true}})
		client, start := following(a), time.Now()
		check.Is(t, fetch(t.Context(), client, "http://api.test/", nil), nil)
		gate := check.Must(pawlhttp.UpstreamGate(client.Transport, "http://api.test/"))
		check.Must(executor.Map(t.Context(), make([]int, 12), func(context.Context, int) (int, error) { return 0, nil }, executor.MapConfig{Gate: gate}))
		for range 4 {
			check.Is(t, fetch(t.Context(), client, "http://api.test/", nil), nil)
		}
		check.Equal(t, "within the first window", time.Since(start) < 10*time.Second, true)
	})
}

func TestUpstreamGateNamesWhatIsWrong(t *testing.T) {
	classified := following(nil, pawlhttp.Classify(func(*http.Request, string) (string, int64) { return "", 1 })).Transport
	check.Is(t, check.Error(pawlhttp.UpstreamGate(http.DefaultTransport, "")), pawl.ErrInvalid, "NewTransport")
	check.Is(t, check.Error(pawlhttp.UpstreamGate(check.Must(pawlhttp.NewTransport(nil, keyed("1/s"))), "")), pawl.ErrInvalid, "FollowHeaders")
	check.Is(t, check.Error(pawlhttp.UpstreamGate(following(nil).Transport, "api.test/v1")), pawl.ErrInvalid, "https://host/path")
	check.Is(t, check.Error(pawlhttp.UpstreamGate(classified, "https://api.test/v1")), pawl.ErrInvalid, "Classify")
	check.Is(t, check.Error(pawlhttp.UpstreamGate(classified, "post /v1")), nil)
}

func TestRoutesAndBudgetsTakeBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes too long under the race detector")
	}
	client := following(transportFunc(func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"X-Ratelimit-Remaining": {"9"}, "X-Ratelimit-Bucket": {r.URL.Path + strings.Repeat("x", 2000)}}}, nil
	}))
	heapAfter := func(from, to int) uint64 {
		for i := from; i < to; i++ {
			check.Is(t, fetch(t.Context(), client, "http://api.test/channels/"+strconv.Itoa(1000+i), nil), nil)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc >> 20
	}
	full, later := heapAfter(0, 70_000), heapAfter(70_000, 140_000)
	check.Equal(t, fmt.Sprint(full, " MB and then ", later, " MB are under 100, and alike"), later < 100 && later < full+10, true)
	runtime.KeepAlive(client)
}
