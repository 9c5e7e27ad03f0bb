package pawlhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

var errNilGate = fmt.Errorf("%w gate: it is nil", pawl.ErrInvalid)

// Option configures the middleware.
type Option func(*config) error

type config struct {
	flow pipeline.Config[*http.Request]
	// layer has the options about one limit.
	layer pipeline.Layer[*http.Request]
	// isAnonymous is set if the handler has nothing to settle or look up. It then gets the request itself: a copy doubles the middleware's time.
	isAnonymous bool
	// given has the names of the options.
	given     []string
	proxies   proxies
	headers   Fields
	dryRun    func(*http.Request, string, pawl.Decision)
	onRefusal func(http.ResponseWriter, *http.Request, pawl.Decision)
	onError   func(http.ResponseWriter, *http.Request, error)
}

// ofOneLimit are the options that each layer has for itself, but for Skip.
var ofOneLimit = []string{"Name", "KeyByHeader", "KeyByNetwork", "KeyBy", "Cost", "Plan"}

// option returns one that records its name.
func option(name string, apply func(*config) error) Option {
	return func(c *config) error {
		c.given = append(c.given, name)
		return apply(c)
	}
}

// setting is option for one that can only fail by a nil function.
func setting(name string, isNil bool, set func(*config)) Option {
	return option(name, func(c *config) error {
		set(c)
		return needs(name, isNil)
	})
}

// without fails, for the given reason, if any of some options has been given.
func (c *config) without(reason string, options ...string) error {
	for _, name := range c.given {
		if slices.Contains(options, name) {
			return fmt.Errorf("%s %s", name, reason)
		}
	}
	return nil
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

// Layer is one limit of [Layers]. Its name is as in [Name], and it takes [KeyByHeader], [KeyByNetwork], [KeyBy], [Cost], [Plan] and [Skip].
func Layer(name string, g pawl.Gate, opts ...Option) Option {
	return option("Layer", func(c *config) error {
		var own config
		if err := applyAll(&own, opts); err != nil {
			return fmt.Errorf("layer %.40q: %w", name, err)
		}
		for _, given := range own.given {
			if given != "Skip" && !slices.Contains(ofOneLimit[1:], given) {
				return fmt.Errorf("layer %.40q: it has %s, and takes only Skip, %s", name, given, strings.Join(ofOneLimit[1:], ", "))
			}
		}
		own.layer.Name, own.layer.Gate = name, g
		c.flow.Layers = append(c.flow.Layers, own.layer)
		return nil
	})
}

// Name names the limit in the RateLimit fields, in logs, and for [OutcomeOf] and [Settle]. The default is "default".
// Bytes outside printable ASCII are sent percent-encoded.
func Name(name string) Option {
	return option("Name", func(c *config) error {
		c.layer.Name = cmp.Or(name, " ") // An empty one is refused, and not taken for the default.
		return nil
	})
}

// KeyByHeader keys requests by the value of a header. Clients choose that value, so authenticate it first.
// A request that repeats the header is charged for each value. All spellings of one Authorization, or of one Host, are one key.
//
// A request without one is keyed by "address:" and its address. So is one whose value begins like that, and could pose as another.
func KeyByHeader(name string) Option {
	return option("KeyByHeader", func(c *config) error {
		if c.layer.KeyAttribute != "" {
			return errors.New("there is more than one KeyByHeader")
		}
		header, err := headerName("KeyByHeader", name)
		c.layer.KeyAttribute = "header." + strings.ToLower(header)
		return err
	})
}

// KeyByNetwork has a client's address stand for its IPv4 /24 or IPv6 /48. It is for a looser limit beside that of each client.
func KeyByNetwork() Option {
	return setting("KeyByNetwork", false, func(c *config) { c.layer.ByNetwork = true })
}

// IPv6Prefix sets how many bits of an IPv6 address make a client's key. The default is 56. Rules have it in their file.
func IPv6Prefix(bits int) Option {
	return option("IPv6Prefix", func(c *config) error {
		c.flow.IPv6Prefix = bits
		if bits == 0 {
			return errors.New("IPv6Prefix is 0, want 1 to 128")
		}
		return nil
	})
}

// KeyBy keys requests by what f returns. It is given the key that the request would otherwise have, or each of them.
func KeyBy(f func(r *http.Request, key string) string) Option {
	return setting("KeyBy", f == nil, func(c *config) { c.layer.KeyBy = f })
}

// Attributes has f give a request's further attributes to [Rules], such as its user and its plan. They replace the usual ones of the same name.
// If their names follow, rules that need any other are refused, so a misspelt one cannot put all requests under one key.
func Attributes(f func(*http.Request) map[string]string, names ...string) Option {
	return setting("Attributes", f == nil, func(c *config) { c.flow.Attributes, c.flow.AttributeNames = f, slices.Clone(names) })
}

// Headers chooses the fields that describe the limit, in place of the default, [RateLimit]. Without arguments, it chooses none.
// Retry-After is sent in any case.
func Headers(fields ...Fields) Option {
	return option("Headers", func(c *config) error {
		c.headers = 0
		for _, f := range fields {
			if f&^(RateLimit|XRateLimit) != 0 {
				return fmt.Errorf("the fields of Headers are %d, want RateLimit or XRateLimit", f)
			}
			c.headers |= f
		}
		return nil
	})
}

// Cost prices each request in tokens. 0 counts as 1, and a negative cost is refused: use [Skip] for what is free.
func Cost(f func(*http.Request) int64) Option {
	return setting("Cost", f == nil, func(c *config) { c.layer.Cost = f })
}

// Plan has f name the policy for each request's key, as [pawl.WithPolicy] describes. The zero Policy stands for the gate's own,
// so f can look a plan up in a map. An invalid one is an error of the gate.
func Plan(f func(*http.Request) pawl.Policy) Option {
	return setting("Plan", f == nil, func(c *config) { c.layer.Plan = f })
}

// Skip lets a request through, uncounted, if f is true for it. Of several, any one suffices.
// Within a [Layer], it leaves out that layer alone.
func Skip(f func(*http.Request) bool) Option {
	return setting("Skip", f == nil, func(c *config) {
		earlier := c.layer.Skip
		c.layer.Skip = func(r *http.Request) bool { return earlier != nil && earlier(r) || f(r) }
	})
}

// MaxWait holds a request for up to d if it can then pass, as [pawl.AdmitAll] does. Each request that waits keeps its goroutine.
// An HTTP/1 body of up to 64 KiB is read into memory meanwhile, as only then does the server notice if the client leaves.
func MaxWait(d time.Duration) Option {
	return setting("MaxWait", false, func(c *config) { c.flow.MaxWait = d })
}

// Priority has f rank each request that waits for a place in flight under [MaxWait], as inflight.Request describes.
func Priority(f func(*http.Request) int) Option {
	return setting("Priority", f == nil, func(c *config) { c.flow.Priority = f })
}

// DryRun spends tokens and credit as usual, but lets all through at once and sends no fields.
// It reports each request that would have been refused, and logs the gate's errors.
func DryRun(report func(r *http.Request, key string, d pawl.Decision)) Option {
	return setting("DryRun", report == nil, func(c *config) { c.dryRun = report })
}

// OnRefusal has f write the status and the body of a refusal. The header already has Retry-After and the other fields.
// [Refusal] tells it the key and the layer.
func OnRefusal(f func(http.ResponseWriter, *http.Request, pawl.Decision)) Option {
	return setting("OnRefusal", f == nil, func(c *config) { c.onRefusal = f })
}

// OnError has f answer a request on which the gate failed, or whose context ended before it was admitted.
// The default sends 503, and logs one error in ten seconds to log/slog.
func OnError(f func(http.ResponseWriter, *http.Request, error)) Option {
	return setting("OnError", f == nil, func(c *config) { c.onError = f })
}

// headerName returns the canonical form of a name that was given to an option.
func headerName(option, name string) (string, error) {
	trimmed := strings.TrimSpace(name)
	if trimmed == "" || strings.ContainsFunc(trimmed, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
		return "", fmt.Errorf("%s is %q, want the name of a header", option, name)
	}
	return http.CanonicalHeaderKey(trimmed), nil
}
