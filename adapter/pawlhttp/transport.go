package pawlhttp

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/misuse"
)

const defaultMaxPause = time.Minute

// TransportOption configures [NewTransport].
type TransportOption func(*transport) error

// MaxPause caps the pause that one answer can ask for, by any field. The default is a minute, and 0 ignores them.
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

// PauseOn has a response with one of these statuses pause its host if it has a Retry-After, as 429 and 503 do.
func PauseOn(statuses ...int) TransportOption {
	return func(t *transport) error {
		t.pauseOn = append(t.pauseOn, statuses...)
		if i := slices.IndexFunc(statuses, func(s int) bool { return s < 100 || s > 999 }); i >= 0 {
			return fmt.Errorf("a status of PauseOn is %d, want 100 to 999", statuses[i])
		}
		return nil
	}
}

// FollowHeaders keeps each host's requests within what its RateLimit or X-RateLimit fields say is left, until they say that there is more.
// While nothing is known of a host, one request goes first, and the others wait for its answer, for a second at most.
func FollowHeaders() TransportOption {
	return func(t *transport) error {
		t.upstreams.followsHeaders = true
		return nil
	}
}

// FindRate has the transport find the rate that each host takes, from its answers of 429. The gate's rate remains the most that is sent.
// It keeps trying a little more, so a few requests in a hundred are refused.
func FindRate() TransportOption {
	return func(t *transport) error {
		t.upstreams.findsRate = true
		return nil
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
	t, err := newTransport(base, opts)
	if err != nil {
		return nil, err
	}
	t.pacer, err = pawl.NewPacer(g)
	return t, err
}

func newTransport(base http.RoundTripper, opts []TransportOption) (*transport, error) {
	if misuse.IsNil(base) {
		base = http.DefaultTransport
	}
	t := &transport{base: base, maxPause: defaultMaxPause}
	return t, applyAll(t, opts)
}

type transport struct {
	base      http.RoundTripper
	pacer     *pawl.Pacer
	maxPause  time.Duration
	classify  func(*http.Request, string) (string, int64)
	pauseOn   []int
	upstreams upstreams
}

func (t *transport) request(r *http.Request) pawl.Request {
	request := pawl.Request{Key: hostKey(r.URL)}
	if t.classify != nil {
		request.Key, request.Cost = t.classify(r, request.Key)
	}
	return request
}

func (t *transport) RoundTrip(r *http.Request) (response *http.Response, err error) {
	if r.URL == nil {
		return t.base.RoundTrip(r) // It has no host to go to, and base says so.
	}
	request := t.request(r)
	turn, err := t.upstreams.await(r.Context(), request)
	if err != nil {
		return notSent(r, err)
	}
	if err := t.pacer.Wait(r.Context(), request); err != nil {
		turn.forgo()
		return notSent(r, err)
	}
	var answer *http.Response
	var pause time.Duration
	defer func() { turn.end(answer, pause, t.maxPause) }()
	response, err = t.base.RoundTrip(r)
	if err == nil && response != nil {
		answer, pause = response, min(t.pauseOf(response), t.maxPause)
	}
	if pause > 0 {
		t.pacer.PauseUntil(request.Key, time.Now().Add(pause))
	}
	return response, err
}

func (t *transport) pauseOf(r *http.Response) time.Duration {
	pause, ok := RetryAfter(r)
	if !ok && slices.Contains(t.pauseOn, r.StatusCode) {
		pause, _ = parseWait(r.Header.Get("Retry-After"), r.Header)
	}
	return pause
}

// notSent does not wrap the error, so that the client's url.Error knows a timeout.
func notSent(r *http.Request, err error) (*http.Response, error) {
	if r.Body != nil {
		_ = r.Body.Close() // A transport must, even if it sends nothing.
	}
	return nil, err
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
