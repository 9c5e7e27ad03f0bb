package pawlhttp

import (
	"cmp"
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
		t.upstreams.maxPause = d
		if d < 0 {
			return fmt.Errorf("MaxPause is %v, want at least 0", d)
		}
		return nil
	}
}

// Classify has f give each request's key and cost, in place of its host and 1. Pauses and budgets then belong to that key.
// The cost is what the gate is asked for. To [FollowHeaders] it is the request's size in any unit, whose price in each budget is learnt.
func Classify(f func(r *http.Request, host string) (key string, cost int64)) TransportOption {
	return func(t *transport) error {
		t.classify = f
		return needs("Classify", f == nil)
	}
}

// PauseOn has a response with one of these statuses count as a 429 does: its Retry-After is obeyed, and it is a refusal to learn from.
func PauseOn(statuses ...int) TransportOption {
	return func(t *transport) error {
		t.pauseOn = append(t.pauseOn, statuses...)
		if i := slices.IndexFunc(statuses, func(s int) bool { return s < 100 || s > 999 }); i >= 0 {
			return fmt.Errorf("a status of PauseOn is %d, want 100 to 999", statuses[i])
		}
		return nil
	}
}

// FollowHeaders keeps requests within the budgets, of requests or of tokens, that their host's answers tell of. It learns which ones
// a route draws on, and at what price. While nothing is known of a route, one request goes first, and the next waits for its answer
// or for a second. From a refusal that no budget explains, it learns as [FindRate] does.
func FollowHeaders() TransportOption {
	return func(t *transport) error {
		t.upstreams.learns, t.upstreams.followsHeaders = true, true
		return nil
	}
}

// FindRate has the transport find the rate that each host takes, from its answers of 429. The gate's rate remains the most that is sent.
// It keeps trying a little more, so a few requests in a hundred are refused.
func FindRate() TransportOption {
	return func(t *transport) error {
		t.upstreams.learns = true
		return nil
	}
}

// NewTransport returns a transport that waits for a permit from g, and then sends the request through base,
// or [http.DefaultTransport] if that is nil. The key is the URL's host in lower case, with its port unless that is the scheme's own.
//
// When a host answers 429, 503 or 529 with Retry-After, its requests wait until then, and go on at the gate's pace.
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
	t := &transport{base: base, upstreams: upstreams{maxPause: defaultMaxPause}}
	return t, applyAll(t, opts)
}

type transport struct {
	base      http.RoundTripper
	pacer     *pawl.Pacer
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
	turn, err := t.await(r, request)
	if err != nil {
		return notSent(r, err)
	}
	var outcome answer
	defer func() {
		if pausesHost := turn.end(&outcome); pausesHost {
			t.pacer.PauseUntil(request.Key, time.Now().Add(outcome.pause))
		}
	}()
	response, err = t.base.RoundTrip(r)
	if err == nil && response != nil {
		outcome = t.answerOf(response)
	}
	return response, err
}

// await waits for the host and then for the gate, so that the gate's pace is that at which requests leave.
func (t *transport) await(r *http.Request, request pawl.Request) (*turn, error) {
	if !t.upstreams.learns {
		return nil, t.pacer.Wait(r.Context(), request)
	}
	for {
		turn, err := t.upstreams.await(r.Context(), target{key: request.Key, method: r.Method, path: cmp.Or(r.URL.EscapedPath(), "/")}, request.Cost)
		if err != nil {
			return nil, err
		}
		if sent, err := turn.sendAfter(func() error { return t.pacer.Wait(r.Context(), request) }); sent || err != nil {
			return turn, err
		}
	}
}

// answer is what a response means for the limits. The zero answer stands for none.
type answer struct {
	header    http.Header
	status    int
	isRefusal bool
	pause     time.Duration
}

func (t *transport) answerOf(r *http.Response) answer {
	a := answer{header: r.Header, status: r.StatusCode, isRefusal: r.StatusCode == http.StatusTooManyRequests || slices.Contains(t.pauseOn, r.StatusCode)}
	if a.isRefusal || asksToSlowDown(a.status) {
		wait, _ := askedWait(r.Header)
		a.pause = min(wait, t.upstreams.maxPause)
	}
	return a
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
	if isPlainHost(u.Host) {
		return u.Host
	}
	host, port := strings.TrimSuffix(strings.ToLower(u.Hostname()), "."), u.Port()
	if port == "" || u.Scheme == "http" && port == "80" || u.Scheme == "https" && port == "443" {
		return host
	}
	return net.JoinHostPort(host, port)
}

// isPlainHost reports whether a host is its own key: it has no port, no capital and no final dot.
func isPlainHost(host string) bool {
	for _, c := range []byte(host) {
		if c-'a' >= 26 && c-'-' > '9'-'-' {
			return false
		}
	}
	return !strings.HasSuffix(host, ".")
}
