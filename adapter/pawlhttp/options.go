package pawlhttp

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/pawl/pawl"
)

// Option configures the middleware.
type Option func(*config) error

type config struct {
	limitConfig
	proxies    proxies
	layers     []layerConfig
	headers    Fields
	maxWait    time.Duration
	priority   func(*http.Request) int
	attributes func(*http.Request) map[string]string
	dryRun     func(*http.Request, string, pawl.Decision)
	onRefusal  func(http.ResponseWriter, *http.Request, pawl.Decision)
	onError    func(http.ResponseWriter, *http.Request, error)
}

// limitConfig is the options that each layer has for itself.
type limitConfig struct {
	keying
	name string
	cost func(*http.Request) int64
	plan func(*http.Request) pawl.Policy
	skip func(*http.Request) bool
}

func configure(opts []Option) (config, error) {
	c := config{headers: RateLimit}
	if err := applyAll(&c, opts); err != nil {
		return c, err
	}
	if c.proxies.header != "" && !c.proxies.any() {
		return c, fmt.Errorf("%w option: ProxyHeader is never read without TrustProxies", pawl.ErrInvalid)
	}
	return c, nil
}

func applyAll[Config any, O ~func(*Config) error](c *Config, opts []O) error {
	for _, apply := range opts {
		if apply == nil {
			return fmt.Errorf("%w option: it is nil", pawl.ErrInvalid)
		}
		if err := apply(c); err != nil {
			return fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
		}
	}
	return nil
}

func needs(option string, isNil bool) error {
	if isNil {
		return fmt.Errorf("the function of %s is nil", option)
	}
	return nil
}

// Name names the limit in the RateLimit fields and in logs. The default is "default".
// Bytes outside printable ASCII are sent percent-encoded.
func Name(name string) Option {
	return func(c *config) error {
		c.name = strings.TrimSpace(name)
		if c.name == "" || len(c.name) > maxName {
			return fmt.Errorf("the Name has %d bytes, want 1 to %d", len(c.name), maxName)
		}
		return nil
	}
}

// Headers chooses the fields that describe the limit, in place of the default, [RateLimit]. Without arguments, it chooses none.
// Retry-After is sent in any case.
func Headers(fields ...Fields) Option {
	return func(c *config) error {
		c.headers = 0
		for _, f := range fields {
			if f&^(RateLimit|XRateLimit) != 0 {
				return fmt.Errorf("the fields of Headers are %d, want RateLimit or XRateLimit", f)
			}
			c.headers |= f
		}
		return nil
	}
}

// Cost prices each request in tokens. 0 counts as 1, and a negative cost is refused: use [Skip] for what is free.
func Cost(f func(*http.Request) int64) Option {
	return func(c *config) error {
		c.cost = f
		return needs("Cost", f == nil)
	}
}

// Plan has f name the policy for each request's key, as [pawl.WithPolicy] describes. The zero Policy stands for the gate's own,
// so f can look a plan up in a map. An invalid one is an error of the gate.
func Plan(f func(*http.Request) pawl.Policy) Option {
	return func(c *config) error {
		c.plan = f
		return needs("Plan", f == nil)
	}
}

// Skip lets a request through, uncounted, if f is true for it. Of several, any one suffices.
// Within a [Layer], it leaves out that layer alone.
func Skip(f func(*http.Request) bool) Option {
	return func(c *config) error {
		if earlier := c.skip; earlier != nil {
			c.skip = func(r *http.Request) bool { return earlier(r) || f(r) }
		} else {
			c.skip = f
		}
		return needs("Skip", f == nil)
	}
}

// MaxWait holds a request for up to d if it can then pass, as [pawl.Admit] does. Each request that waits keeps its goroutine.
// An HTTP/1 body of up to 64 KiB is read into memory meanwhile, as only then does the server notice if the client leaves.
func MaxWait(d time.Duration) Option {
	return func(c *config) error {
		c.maxWait = d
		if d < 0 {
			return fmt.Errorf("MaxWait is %v, want at least 0", d)
		}
		return nil
	}
}

// Priority has f rank each request that waits under [InFlight] and [MaxWait], as inflight.Request describes.
func Priority(f func(*http.Request) int) Option {
	return func(c *config) error {
		c.priority = f
		return needs("Priority", f == nil)
	}
}

// DryRun spends tokens and credit as usual, but lets all through at once and sends no fields. It reports each that would have been refused,
// which under [MaxWait] includes those that a quota or a joint cannot book ahead, and logs the gate's errors.
func DryRun(report func(r *http.Request, key string, d pawl.Decision)) Option {
	return func(c *config) error {
		c.dryRun = report
		return needs("DryRun", report == nil)
	}
}

// OnRefusal has f write the status and the body of a refusal. The header already has Retry-After and the other fields.
// [Refusal] tells it the key and the layer.
func OnRefusal(f func(http.ResponseWriter, *http.Request, pawl.Decision)) Option {
	return func(c *config) error {
		c.onRefusal = f
		return needs("OnRefusal", f == nil)
	}
}

// OnError has f answer a request on which the gate failed, or whose context ended before it was admitted.
// The default sends 503, and logs one error in ten seconds to log/slog.
func OnError(f func(http.ResponseWriter, *http.Request, error)) Option {
	return func(c *config) error {
		c.onError = f
		return needs("OnError", f == nil)
	}
}

// headerName returns the canonical form of a name that was given to an option.
func headerName(option, name string) (string, error) {
	trimmed := strings.TrimSpace(name)
	if trimmed == "" || strings.ContainsFunc(trimmed, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
		return "", fmt.Errorf("%s is %q, want the name of a header", option, name)
	}
	return http.CanonicalHeaderKey(trimmed), nil
}
