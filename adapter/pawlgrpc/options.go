package pawlgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

// Option configures a server's interceptors or a client's. One that means nothing to them is an error.
// Its functions are given the full name of the method, as in "/package.Service/Method".
type Option func(*config) error

type config struct {
	flow pipeline.Config[call]
	// layer has the options about one limit.
	layer pipeline.Layer[call]
	// given has the names of the options.
	given      []string
	perMessage bool
	maxPause   time.Duration
	dryRun     func(ctx context.Context, method string, o Outcome)
	onRefusal  func(ctx context.Context, method string, o Outcome) error
	onError    func(ctx context.Context, method string, err error)
}

// ofOneLimit are the options that each layer has for itself, but for Skip.
var ofOneLimit = []string{"Name", "KeyByMetadata", "KeyByNetwork", "KeyBy", "Cost", "Plan"}

func (c *config) apply(opts []Option) error {
	for _, apply := range opts {
		if apply == nil {
			return errors.New("it is nil")
		}
		if err := apply(c); err != nil {
			return err
		}
	}
	return nil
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
		if isNil {
			return fmt.Errorf("the function of %s is nil", name)
		}
		return nil
	})
}

func ofCall[T any](f func(context.Context, string) T) func(call) T {
	return func(c call) T { return f(c.ctx, c.method) }
}

// Layer is one limit of [NewLayers]. It takes [KeyByMetadata], [KeyByNetwork], [KeyBy], [Cost], [Plan] and [Skip].
func Layer(name string, g pawl.Gate, opts ...Option) Option {
	return option("Layer", func(c *config) error {
		var own config
		if err := own.apply(opts); err != nil {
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

// Name names a server's limit in logs, and for [OutcomeOf] and [Settle]. The default is "default".
func Name(name string) Option {
	return setting("Name", false, func(c *config) { c.layer.Name = cmp.Or(name, " ") }) // An empty one is refused, and not taken for the default.
}

// KeyByMetadata has a server key calls by the value under a name. Clients choose that value, so authenticate it first.
// A call that has several is charged for each. All spellings of one authorization are one key.
//
// A call without one is keyed by "address:" and its address. So is one whose value begins like that, and could pose as another.
func KeyByMetadata(name string) Option {
	return option("KeyByMetadata", func(c *config) error {
		key := strings.ToLower(strings.TrimSpace(name))
		switch plain := strings.TrimPrefix(key, ":"); {
		case c.layer.KeyAttribute != "":
			return errors.New("there is more than one KeyByMetadata")
		case plain == "" || strings.Trim(plain, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "":
			return fmt.Errorf("KeyByMetadata is %q, want letters, digits, '-', '_' and '.'", name)
		}
		c.layer.KeyAttribute = "header." + key
		return nil
	})
}

// KeyByNetwork has a peer's address stand for its IPv4 /24 or IPv6 /48. It is for a looser limit beside that of each client.
func KeyByNetwork() Option {
	return setting("KeyByNetwork", false, func(c *config) { c.layer.ByNetwork = true })
}

// IPv6Prefix sets how many bits of an IPv6 address make a peer's key. The default is 56. Rules have it in their file.
func IPv6Prefix(bits int) Option {
	return option("IPv6Prefix", func(c *config) error {
		c.flow.IPv6Prefix = bits
		if bits == 0 {
			return errors.New("IPv6Prefix is 0, want 1 to 128")
		}
		return nil
	})
}

// KeyBy keys calls by what f returns. It is given the key that the call would otherwise have, or each of them.
func KeyBy(f func(ctx context.Context, method, key string) string) Option {
	return setting("KeyBy", f == nil, func(c *config) {
		c.layer.KeyBy = func(c call, key string) string { return f(c.ctx, c.method, key) }
	})
}

// Attributes has f give a call's further attributes to [NewRules], such as its user and its plan. They replace the usual ones of the same name.
// If their names follow, rules that need any other are refused, so a misspelt one cannot put all calls under one key.
func Attributes(f func(ctx context.Context, method string) map[string]string, names ...string) Option {
	return setting("Attributes", f == nil, func(c *config) { c.flow.Attributes, c.flow.AttributeNames = ofCall(f), slices.Clone(names) })
}

// Cost prices each call in tokens. 0 counts as 1, and a negative cost is refused: use [Skip] for what is free.
func Cost(f func(ctx context.Context, method string) int64) Option {
	return setting("Cost", f == nil, func(c *config) { c.layer.Cost = ofCall(f) })
}

// Plan has f name the policy for each call's key at a server, as [pawl.WithPolicy] describes. The zero Policy stands for the gate's own,
// so f can look a plan up in a map. An invalid one is an error of the gate.
func Plan(f func(ctx context.Context, method string) pawl.Policy) Option {
	return setting("Plan", f == nil, func(c *config) { c.layer.Plan = ofCall(f) })
}

// Priority has f rank each call that waits for a place in flight, as inflight.Request describes.
func Priority(f func(ctx context.Context, method string) int) Option {
	return setting("Priority", f == nil, func(c *config) { c.flow.Priority = ofCall(f) })
}

// DryRun has a server spend tokens and credit as usual, but let all through at once. It reports each call or message that would have
// been refused, and gives the gate's errors to [OnError].
func DryRun(report func(ctx context.Context, method string, o Outcome)) Option {
	return setting("DryRun", report == nil, func(c *config) { c.dryRun = report })
}

// OnRefusal has f told of each call that a server refuses. The call fails with f's error, or with the usual status if that is nil.
func OnRefusal(f func(ctx context.Context, method string, o Outcome) error) Option {
	return setting("OnRefusal", f == nil, func(c *config) { c.onRefusal = f })
}

// Skip lets a call through, uncounted, if f is true for it. Of several, any one suffices.
// Within a [Layer], it leaves out that layer alone.
func Skip(f func(ctx context.Context, method string) bool) Option {
	return setting("Skip", f == nil, func(c *config) {
		earlier := c.layer.Skip
		c.layer.Skip = func(c call) bool { return earlier != nil && earlier(c) || f(c.ctx, c.method) }
	})
}

// PerMessage charges a stream's rates again for each message from the client after the first. A message waits for its permit,
// so flow control slows the sender, and the stream ends with an error if that wait fails.
func PerMessage() Option {
	return setting("PerMessage", false, func(c *config) { c.perMessage = true })
}

// MaxWait has a server hold a call for up to d if it can then pass, as [pawl.AdmitAll] does. A client waits until the call's deadline.
func MaxWait(d time.Duration) Option {
	return setting("MaxWait", false, func(c *config) { c.flow.MaxWait = d })
}

// MaxPause caps the pause that a server can ask of a client. The default is a minute, and 0 ignores RetryInfo.
func MaxPause(d time.Duration) Option {
	return option("MaxPause", func(c *config) error {
		c.maxPause = d
		if d < 0 {
			return fmt.Errorf("MaxPause is %v, want at least 0", d)
		}
		return nil
	})
}

// OnError has f called with each error of the gate. The call fails with Unavailable, whose message leaves the cause out.
// The default logs one error in ten seconds to log/slog.
func OnError(f func(ctx context.Context, method string, err error)) Option {
	return setting("OnError", f == nil, func(c *config) { c.onError = f })
}
