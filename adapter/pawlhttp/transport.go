package pawlhttp

import (
	"fmt"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/misuse"
)

const defaultMaxPause = time.Minute

// TransportOption configures [NewTransport].
type TransportOption func(*transport) error

// MaxPause caps the pause that one answer can ask for. The default is a minute, and 0 ignores Retry-After.
func MaxPause(d time.Duration) TransportOption {
	return func(t *transport) error {
		t.maxPause = d
		if d < 0 {
			return fmt.Errorf("MaxPause is %v, want at least 0", d)
		}
		return nil
	}
}

// Classify has f give each request's key and cost, in place of its host and 1. A pause then holds for that key.
func Classify(f func(r *http.Request, host string) (key string, cost int64)) TransportOption {
	return func(t *transport) error {
		t.classify = f
		return needs("Classify", f == nil)
	}
}

// NewTransport returns a transport that waits for a permit from g, and then sends the request through base,
// or [http.DefaultTransport] if that is nil. The key is the URL's host in lower case, with its port unless that is the scheme's own.
//
// When a host answers 429 or 503 with Retry-After, its requests wait until then, and go on at the gate's pace.
// The answer itself goes to the caller: the transport does not retry. A request whose deadline comes before its turn
// fails at once, as [pawl.Wait] does.
func NewTransport(base http.RoundTripper, g pawl.Gate, opts ...TransportOption) (http.RoundTripper, error) {
	if misuse.IsNil(g) {
		return nil, errNilGate
	}
	if misuse.IsNil(base) {
		base = http.DefaultTransport
	}
	pacer, err := pawl.NewPacer(g)
	if err != nil {
		return nil, err
	}
	t := &transport{base: base, pacer: pacer, maxPause: defaultMaxPause}
	if err := applyAll(t, opts); err != nil {
		return nil, err
	}
	return t, nil
}

type transport struct {
	base     http.RoundTripper
	pacer    *pawl.Pacer
	maxPause time.Duration
	classify func(*http.Request, string) (string, int64)
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL == nil {
		return t.base.RoundTrip(r) // It has no host to go to, and base says so.
	}
	request := pawl.Request{Key: hostKey(r.URL)}
	if t.classify != nil {
		request.Key, request.Cost = t.classify(r, request.Key)
	}
	// The error is not wrapped, so that the client's url.Error knows a timeout.
	if err := t.pacer.Wait(r.Context(), request); err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // A transport must, even if it sends nothing.
		}
		return nil, err
	}
	response, err := t.base.RoundTrip(r)
	if pause, ok := RetryAfter(response); ok && err == nil && min(pause, t.maxPause) > 0 {
		t.pacer.PauseUntil(request.Key, time.Now().Add(min(pause, t.maxPause)))
	}
	return response, err
}

// CloseIdleConnections is what http.Client's method of that name looks for.
func (t *transport) CloseIdleConnections() { (&http.Client{Transport: t.base}).CloseIdleConnections() }

func hostKey(u *url.URL) string {
	host, port := strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), u.Port()
	if port == "" || u.Scheme == "http" && port == "80" || u.Scheme == "https" && port == "443" {
		return host
	}
	return net.JoinHostPort(host, port)
}

// RetryAfter returns the wait that a 429 or 503 asks for, in seconds or as a date. A date counts from the response's own Date,
// if it has one, as the two clocks may differ. ok is false for any other response, or a Retry-After that is missing or malformed.
func RetryAfter(r *http.Response) (wait time.Duration, ok bool) {
	if r == nil || r.StatusCode != http.StatusTooManyRequests && r.StatusCode != http.StatusServiceUnavailable {
		return 0, false
	}
	value := strings.TrimSpace(r.Header.Get("Retry-After"))
	if strings.Trim(value, "0123456789.") == "" {
		seconds, err := strconv.ParseFloat(value, 64)
		if nanos := math.Ceil(seconds * float64(time.Second)); nanos < math.MaxInt64 {
			return time.Duration(nanos), err == nil
		}
		return math.MaxInt64, true
	}
	until, err := parseDate(value)
	if err != nil {
		return 0, false
	}
	now, err := parseDate(r.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0), true
}

// parseDate also reads the dates that servers write against the standard: those that end in UTC or an offset, and RFC 3339's.
func parseDate(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(text), "UTC", "GMT", 1)
	for _, layout := range []string{"Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 -0700", time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return http.ParseTime(text)
}
