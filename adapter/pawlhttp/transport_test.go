package pawlhttp_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

// upstream notes when each request came. It answers 429 to one that has a query, with that as Retry-After.
type upstream struct {
	start  time.Time
	mu     sync.Mutex
	log    []string
	closed bool
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.log = append(u.log, fmt.Sprint(r.URL.Host, " ", time.Since(u.start)))
	if r.URL.RawQuery != "" {
		return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {r.URL.RawQuery}}}, nil
	}
	return &http.Response{StatusCode: http.StatusOK}, nil
}

func (u *upstream) CloseIdleConnections() { u.closed = true }

func paced(text string, opts ...pawlhttp.TransportOption) (*http.Client, *upstream) {
	u := &upstream{start: time.Now()}
	return &http.Client{Transport: check.Must(pawlhttp.NewTransport(u, keyed(text), opts...))}, u
}

func fetch(ctx context.Context, c *http.Client, url string, body io.Reader) error {
	response, err := c.Do(check.Must(http.NewRequestWithContext(ctx, http.MethodGet, url, body)))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// fetchAll starts the requests in order, and waits for them all.
func fetchAll(t *testing.T, c *http.Client, urls ...string) {
	var wg sync.WaitGroup
	for _, url := range urls {
		wg.Go(func() { check.Is(t, fetch(t.Context(), c, url, nil), nil) })
		synctest.Wait()
	}
	wg.Wait()
}

func TestTransportPacesEachHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, u := paced("1/s")
		fetchAll(t, c, "http://a.test", "https://A.test:443", "http://a.test.:80", "http://b.test", "http://a.test:81")
		check.Same(t, "requests", u.log, "a.test 0s", "b.test 0s", "a.test:81 0s", "A.test:443 1s", "a.test.:80 2s")
		c.CloseIdleConnections()
		check.Equal(t, "idle connections closed", u.closed, true)
	})
}

func TestPauseHoldsWaitingRequestsAndEndsWithoutAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, u := paced("1/s")
		fetchAll(t, c, "http://a.test", "http://a.test?10", "http://a.test", "http://a.test", "http://b.test", "http://b.test", "http://b.test")
		check.Same(t, "requests", slices.Sorted(slices.Values(u.log)),
			"a.test 0s", "a.test 11s", "a.test 12s", "a.test 1s", "b.test 0s", "b.test 1s", "b.test 2s")
	})
}

func TestPauseIsCappedAndAMalformedOneLeavesThePace(t *testing.T) {
	for _, c := range []struct {
		value, want string
		opts        []pawlhttp.TransportOption
	}{
		{"86400", "1m0s", nil}, {"86400", "5s", []pawlhttp.TransportOption{pawlhttp.MaxPause(5 * time.Second)}},
		{"9", "1s", []pawlhttp.TransportOption{pawlhttp.MaxPause(0)}}, {"-5", "1s", nil}, {"soon", "1s", nil}, {"0", "1s", nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, u := paced("1/s", c.opts...)
			fetchAll(t, client, "http://a.test?"+c.value, "http://a.test")
			check.Equal(t, c.value, u.log[1], "a.test "+c.want)
		})
	}
}

type closeNoter struct {
	io.Reader
	closed bool
}

func (c *closeNoter) Close() error {
	c.closed = true
	return nil
}

func TestTransportObeysTheContext(t *testing.T) {
	for _, first := range []string{"http://a.test", "http://a.test?30"} {
		synctest.Test(t, func(t *testing.T) {
			c, u := paced("1/10s")
			fetchAll(t, c, first)
			short, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			body := &closeNoter{Reader: strings.NewReader("")}
			check.Is(t, fetch(short, c, "http://a.test", body), context.DeadlineExceeded)
			check.Equal(t, "body closed", body.closed, true)
			cancel()
			gone, leave := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, leave)
			check.Is(t, fetch(gone, c, "http://a.test", nil), context.Canceled)
			check.Equal(t, "time", time.Since(u.start), time.Second)
			check.Equal(t, "sent", len(u.log), 1)
		})
	}
}

func TestRetryAfter(t *testing.T) {
	const malformed, noon = -1, "Sat, 01 Jan 2000 12:00:00 GMT"
	synctest.Test(t, func(t *testing.T) {
		read := func(status int, value, date string) time.Duration {
			if wait, ok := pawlhttp.RetryAfter(&http.Response{StatusCode: status, Header: http.Header{"Retry-After": {value}, "Date": {date}}}); ok {
				return wait
			}
			return malformed
		}
		for value, want := range map[string]time.Duration{
			" 120 ": 2 * time.Minute, "1.5": 1500 * ms, strings.Repeat("9", 400): math.MaxInt64, noon: 12 * time.Hour,
			"Saturday, 01-Jan-00 00:00:30 GMT": 30 * time.Second, "Fri, 31 Dec 1999 00:00:00 GMT": 0,
			"Sat, 01 Jan 2000 00:01:00 UTC": time.Minute, "Sat, 1 Jan 2000 00:02:00 +0000": 2 * time.Minute, "sat, 01 jan 2000 01:03:00 +0100": 3 * time.Minute,
			"2000-01-01T00:04:00Z": 4 * time.Minute, "sat, 01 jan 2000 00:05:00 gmt": 5 * time.Minute,
			"": malformed, ".": malformed, "1.2.3": malformed, "-1": malformed, "NaN": malformed, "1e3": malformed, "5s": malformed,
		} {
			check.Equal(t, value, read(http.StatusTooManyRequests, value, ""), want)
		}
		check.Equal(t, "by the server's clock", read(http.StatusServiceUnavailable, noon, "Sat, 01 Jan 2000 11:59:00 UTC"), time.Minute)
		check.Equal(t, "another status", read(http.StatusMovedPermanently, "5", ""), malformed)
	})
}

func TestBothEndsOverLoopback(t *testing.T) {
	server := httptest.NewServer(limited(keyed("1/h")))
	defer server.Close()
	c := &http.Client{Transport: check.Must(pawlhttp.NewTransport(nil, keyed("unlimited"))), Timeout: 30 * time.Second}
	for _, want := range []int{http.StatusNoContent, http.StatusTooManyRequests} {
		response, err := c.Get(server.URL)
		check.Must(0, err)
		check.Is(t, response.Body.Close(), nil)
		check.Equal(t, "status", response.StatusCode, want)
	}
	check.Is(t, fetch(t.Context(), c, server.URL, nil), context.DeadlineExceeded)
}

func TestClassifyChoosesTheKeyAndTheCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, u := paced("1/s burst 3", pawlhttp.Classify(func(r *http.Request, _ string) (string, int64) { return "all", int64(len(r.URL.Path)) }))
		fetchAll(t, c, "http://a.test/12", "http://b.test/1")
		check.Same(t, "requests", u.log, "a.test 0s", "b.test 2s")
	})
}

func TestPauseWastesNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, u := paced("fixed-window 1/min")
		fetchAll(t, c, "http://a.test", "http://a.test?60", "http://a.test", "http://a.test")
		check.Same(t, "requests", u.log, "a.test 0s", "a.test 1m0s", "a.test 2m0s", "a.test 3m0s")

		c, u = paced("fixed-window 1/min", pawlhttp.MaxPause(time.Hour))
		fetchAll(t, c, "http://a.test", "http://a.test?70", "http://a.test", "http://a.test")
		check.Same(t, "requests", u.log, "a.test 0s", "a.test 1m0s", "a.test 2m10s", "a.test 3m0s")
	})
}
