package pawlgrpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"time"

	"github.com/pawl/pawl"
)

const defaultMaxPause = time.Minute

var (
	errNilGate   = fmt.Errorf("%w gate: it is nil", pawl.ErrInvalid)
	errMisplaced = fmt.Errorf("%w option: Priority is for a limit on calls in flight, and Attributes for NewRules", pawl.ErrInvalid)
)

// Option configures a [Server] or a [Client]. One that means nothing to that side is an error.
// Its functions are given the full name of the method, as in "/package.Service/Method".
type Option func(*config) error

type config struct {
	limitConfig
	client     bool
	layers     []layer
	perMessage bool
	maxWait    time.Duration
	maxPause   time.Duration
	priority   func(ctx context.Context, method string) int
	// judge is set for NewRules.
	judge      pawl.Judge
	attributes func(ctx context.Context, method string) map[string]string
	dryRun     func(ctx context.Context, method string, o Outcome)
	onRefusal  func(ctx context.Context, method string, o Outcome) error
	onError    func(ctx context.Context, method string, err error)
}

// limitConfig is the options that each layer has for itself.
type limitConfig struct {
	metadata string
	keyBy    func(ctx context.Context, method, usual string) string
	cost     func(ctx context.Context, method string) int64
	plan     func(ctx context.Context, method string) pawl.Policy
	skip     func(ctx context.Context, method string) bool
}

// configureFor is configure for one gate.
func configureFor(g pawl.Gate, client bool, opts []Option) (config, error) {
	c, err := configure(client, opts)
	switch {
	case err != nil:
		return c, err
	case c.layers != nil:
		return c, fmt.Errorf("%w option: Layer is for NewLayers", pawl.ErrInvalid)
	case c.priority != nil || c.attributes != nil:
		return c, errMisplaced
	}
	return c, c.checkGate(g)
}

func (c *limitConfig) checkGate(g pawl.Gate) error {
	if isNil(g) {
		return errNilGate
	}
	if _, err := pawl.WithPolicy(g, pawl.Policy{}); err != nil && c.plan != nil {
		return fmt.Errorf("%w option: Plan: %w", pawl.ErrInvalid, err)
	}
	return nil
}

func isNil[Interface any](i Interface) bool {
	v := reflect.ValueOf(i)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func configure(client bool, opts []Option) (config, error) {
	logs, err := pawl.New(pawl.GCRA(pawl.Every(10*time.Second), 1))
	c := config{client: client, maxPause: defaultMaxPause, onError: func(ctx context.Context, method string, err error) {
		if logs.Allow() {
			slog.WarnContext(ctx, "pawlgrpc: the gate gave no answer", "method", method, "error", err)
		}
	}}
	if err := c.apply(opts); err != nil {
		return c, fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
	}
	return c, err
}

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

func (c *limitConfig) skips(ctx context.Context, method string) bool {
	return c.skip != nil && c.skip(ctx, method)
}

func (c *limitConfig) request(ctx context.Context, method, usual string) pawl.Request {
	r := pawl.Request{Key: usual}
	if c.keyBy != nil {
		r.Key = c.keyBy(ctx, method, usual)
	}
	if c.cost != nil {
		r.Cost = c.cost(ctx, method)
	}
	return r
}

func needs(option string, isNil bool) error {
	if isNil {
		return fmt.Errorf("the function of %s is nil", option)
	}
	return nil
}

// KeyByMetadata has a server key calls by the first value under a name. Clients choose that value, so authenticate it first.
//
// A call without one is keyed by "address:" and its address. So is one whose value begins like that, and could pose as another.
func KeyByMetadata(name string) Option {
	return func(c *config) error {
		earlier := c.metadata
		c.metadata = strings.ToLower(strings.TrimSpace(name))
		switch plain := strings.TrimPrefix(c.metadata, ":"); {
		case earlier != "":
			return errors.New("there is more than one KeyByMetadata")
		case c.client:
			return errors.New("KeyByMetadata is for a server")
		case plain == "" || strings.Trim(plain, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "":
			return fmt.Errorf("KeyByMetadata is %q, want letters, digits, '-', '_' and '.'", name)
		}
		return nil
	}
}

// KeyBy keys calls by what f returns. It is given the key that the call would otherwise have.
func KeyBy(f func(ctx context.Context, method, key string) string) Option {
	return func(c *config) error {
		c.keyBy = f
		return needs("KeyBy", f == nil)
	}
}

// Cost prices each call in tokens. 0 counts as 1, and a negative cost is refused: use [Skip] for what is free.
func Cost(f func(ctx context.Context, method string) int64) Option {
	return func(c *config) error {
		c.cost = f
		return needs("Cost", f == nil)
	}
}

// Plan has f name the policy for each call's key at a server, as [pawl.WithPolicy] describes. The zero Policy stands for the gate's own,
// so f can look a plan up in a map. An invalid one is an error of the gate.
func Plan(f func(ctx context.Context, method string) pawl.Policy) Option {
	return func(c *config) error {
		c.plan = f
		return c.serverNeeds("Plan", f == nil)
	}
}

// Priority has f rank each call that waits at an [InFlight] or an [InFlightClient], as inflight.Request describes.
func Priority(f func(ctx context.Context, method string) int) Option {
	return func(c *config) error {
		c.priority = f
		return needs("Priority", f == nil)
	}
}

// DryRun has a server spend tokens and credit as usual, but let all through at once. It reports each call or message that would have
// been refused, and gives the gate's errors to [OnError].
func DryRun(report func(ctx context.Context, method string, o Outcome)) Option {
	return func(c *config) error {
		c.dryRun = report
		return c.serverNeeds("DryRun", report == nil)
	}
}

// OnRefusal has f told of each call that a server refuses. The call fails with f's error, or with the usual status if that is nil.
func OnRefusal(f func(ctx context.Context, method string, o Outcome) error) Option {
	return func(c *config) error {
		c.onRefusal = f
		return c.serverNeeds("OnRefusal", f == nil)
	}
}

func (c *config) serverNeeds(option string, isNil bool) error {
	if c.client {
		return fmt.Errorf("%s is for a server", option)
	}
	return needs(option, isNil)
}

// Skip lets a call through, uncounted, if f is true for it. Of several, any one suffices.
// Within a [Layer], it leaves out that layer alone.
func Skip(f func(ctx context.Context, method string) bool) Option {
	return func(c *config) error {
		earlier := *c
		c.skip = func(ctx context.Context, method string) bool { return earlier.skips(ctx, method) || f(ctx, method) }
		return needs("Skip", f == nil)
	}
}

// PerMessage charges a stream's cost again for each message from the client after the first. A message waits for its permit,
// so flow control slows the sender, and the stream ends with an error if [pawl.Wait] fails.
func PerMessage() Option {
	return func(c *config) error {
		c.perMessage = true
		return nil
	}
}

// MaxWait has a server hold a call for up to d if it can then pass, as [pawl.Admit] does.
func MaxWait(d time.Duration) Option {
	return func(c *config) error {
		c.maxWait = d
		if c.client {
			return errors.New("MaxWait is for a server: a client waits until the call's deadline")
		}
		return notNegative("MaxWait", d)
	}
}

// MaxPause caps the pause that a server can ask of a client. The default is a minute, and 0 ignores RetryInfo.
func MaxPause(d time.Duration) Option {
	return func(c *config) error {
		c.maxPause = d
		if !c.client {
			return errors.New("MaxPause is for a client")
		}
		return notNegative("MaxPause", d)
	}
}

func notNegative(option string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("%s is %v, want at least 0", option, d)
	}
	return nil
}

// OnError has f called with each error of the gate. The call fails with Unavailable, whose message leaves the cause out.
// The default logs one error in ten seconds to log/slog.
func OnError(f func(ctx context.Context, method string, err error)) Option {
	return func(c *config) error {
		c.onError = f
		return needs("OnError", f == nil)
	}
}
