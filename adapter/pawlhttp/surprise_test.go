package pawlhttp_test

import (
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/internal/testkit/check"
)

// This file has answers that do not fit in with an API's others.

// interrupted has odd answer in place of an API, unless it returns nil. It is told the number of the request, from 1.
func interrupted(a *api, odd func(n int64, r *http.Request) *http.Response) *http.Client {
	var sent atomic.Int64
	return following(transportFunc(func(r *http.Request) (*http.Response, error) {
		if response := odd(sent.Add(1), r); response != nil {
			time.Sleep(50 * ms)
			return response, nil
		}
		return a.RoundTrip(r)
	}))
}

func bareIf(holds bool, status int, h http.Header) *http.Response {
	if !holds {
		return nil
	}
	return &http.Response{StatusCode: status, Header: h, Body: http.NoBody}
}

func sixtyAMinute() *api {
	return newAPI("OpenAI", map[string]*meter{"requests": {limit: 60, per: time.Minute, isWindow: true}})
}

func TestFirstAnswerWithoutFieldsStartsNoFlood(t *testing.T) {
	for _, status := range []int{http.StatusTemporaryRedirect, http.StatusBadRequest, http.StatusBadGateway} {
		inBubble(t, http.StatusText(status), func(t *testing.T) {
			a := sixtyAMinute()
			client := interrupted(a, func(n int64, _ *http.Request) *http.Response { return bareIf(n == 1, status, nil) })
			check.Must(askAll(t.Context(), client, make([]int, 300), nil))
			check.Equal(t, "refused", a.refused, 0)
		})
	}
	inBubble(t, "a route without limits", func(t *testing.T) {
		a := sixtyAMinute()
		client := interrupted(a, func(n int64, _ *http.Request) *http.Response { return bareIf(n == 1, http.StatusOK, nil) })
		check.Is(t, fetch(t.Context(), client, "https://api.test/v1/models", nil), nil)
		check.Must(askAll(t.Context(), client, make([]int, 300), nil))
		check.Equal(t, "refused", a.refused, 0)
	})
}

func TestHostWithoutFieldsIsNotHeldBack(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusFound, http.StatusNotFound} {
		inBubble(t, http.StatusText(status), func(t *testing.T) {
			var sent atomic.Int64
			hammer(interrupted(nil, func(int64, *http.Request) *http.Response {
				sent.Add(1)
				return bareIf(true, status, nil)
			}), 10, 5*time.Second, "http://api.test/#")
			check.Equal(t, fmt.Sprint(sent.Load(), " are 90% of 1,000"), sent.Load() >= 900, true)
		})
	}
}

func TestBudgetOutlastsAnswersWithoutFields(t *testing.T) {
	for name, odd := range map[string]*http.Response{
		"a redirect": {StatusCode: http.StatusNotModified},
		"a cache":    {StatusCode: http.StatusOK, Header: http.Header{"Age": {"5"}}},
	} {
		inBubble(t, name, func(t *testing.T) {
			a := sixtyAMinute()
			client := interrupted(a, func(n int64, _ *http.Request) *http.Response { return bareIf(n%3 == 0, odd.StatusCode, odd.Header) })
			hammer(client, 200, 10*time.Minute-time.Second, "http://api.test/v1/messages")
			check.Equal(t, "refused", a.refused, 0)
			check.Equal(t, fmt.Sprint(a.passed, " is 95%"), a.passed["requests"] >= 570, true)
		})
	}
	for _, path := range []string{"/v1/models", "/v1/messages/batches"} {
		inBubble(t, path, func(t *testing.T) {
			a := sixtyAMinute()
			client := interrupted(a, func(_ int64, r *http.Request) *http.Response { return bareIf(r.URL.Path == path, http.StatusOK, nil) })
			for range 3 {
				check.Must(askAll(t.Context(), client, make([]int, 150), nil))
				time.Sleep(2 * time.Minute)
				check.Is(t, fetch(t.Context(), client, "https://api.test"+path, nil), nil)
			}
			check.Equal(t, "refused", a.refused, 0)
		})
	}
}

func TestOneAbsurdCountIsSoonForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI("IETF", map[string]*meter{"requests": {limit: 600, per: time.Minute, isWindow: true}})
		a.latency = 2 * time.Second
		lie := http.Header{"Ratelimit": {"requests;r=99999999999999;t=60"}}
		client := interrupted(a, func(n int64, _ *http.Request) *http.Response { return bareIf(n == 2, http.StatusOK, lie) })
		for range 3 {
			check.Is(t, fetch(t.Context(), client, "http://api.test/", nil), nil)
		}
		hammer(client, 50, 10*time.Minute, "http://api.test/")
		check.Equal(t, fmt.Sprint(a.passed, " is 90%"), a.passed["requests"] >= 5400, true)
	})
}

func TestNoMoreGoAheadThanAWholeBudgetHolds(t *testing.T) {
	for _, name := range []string{"OpenAI", "Anthropic"} {
		inBubble(t, name, func(t *testing.T) {
			a := newAPI(name, map[string]*meter{"tokens": {limit: 30_000, per: time.Minute}})
			a.latency = 30 * time.Second
			check.Must(askAll(t.Context(), following(a), slices.Repeat([]int{12_000}, 60), nil))
			t.Logf("%d refused", a.refused)
			check.Equal(t, "at most 8 refused", a.refused <= 8, true)
		})
	}
}
