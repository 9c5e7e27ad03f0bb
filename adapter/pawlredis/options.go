package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
)

const defaultTimeout = time.Second

// Option configures a [Limiter], a [Store] or [Leases].
type Option func(*config) error

type config struct {
	prepaid bool
	timeout time.Duration
	group   func(key string) string
	// leaseTime is 0 unless the option is given.
	leaseTime time.Duration
	// substitute decides in place of Redis, under a policy with the given limit. It is nil if the error is returned.
	substitute func(ctx context.Context, r pawl.Request, limit int64) (pawl.Decision, error)
	// failsOpen and fallBack say which substitute that is.
	failsOpen bool
	fallBack  pawl.Gate
	onError   func(error)
}

// Prepaid has each node buy permits in blocks sized to its traffic, and spend them without a round trip.
//
// The nodes together hold at most a tenth of a key's burst unspent, each block for a second. So over any span the fleet admits
// at most a tenth of the burst more than the policy would, and a request can be refused while others hold that much.
// A burst below 10 leaves nothing to hold. Remaining and ResetAfter are as of the node's last purchase.
func Prepaid() Option {
	return func(c *config) error {
		c.prepaid = true
		return nil
	}
}

// GroupBy puts the keys for which f gives the same group, such as an organisation, in one slot of a cluster or on one shard of a ring.
// [pawl.DecideAll] then decides those of all the client's limiters in one step. A single server needs no groups.
//
// The keys get other names in Redis, so all nodes must have the same f, and adding or changing it starts each key afresh.
func GroupBy(f func(key string) (group string)) Option {
	return func(c *config) error {
		c.group = f
		if f == nil {
			return errors.New("the function of GroupBy is nil")
		}
		return nil
	}
}

// LeaseTime is how long a lease of [Leases] outlasts the node that holds it, at most. The default is 10 s, and the least 100 ms.
// A node that cannot reach Redis for half that time may lose its leases, so make it well above the [Timeout].
func LeaseTime(d time.Duration) Option {
	return func(c *config) error {
		c.leaseTime = d
		if d < 100*time.Millisecond || d > 24*time.Hour {
			return fmt.Errorf("LeaseTime is %v, want 100ms to 24h", d)
		}
		return nil
	}
}

// Timeout sets how long a server may take to accept a connection, and again to reply, before it is taken for down.
// The default is a second. It should be at least five round trips, which a new connection can need.
// A request without a deadline is refused if the backlog would keep it longer.
func Timeout(d time.Duration) Option {
	return func(c *config) error {
		c.timeout = d
		if d <= 0 {
			return fmt.Errorf("Timeout is %v, want more than 0", d)
		}
		return nil
	}
}

// FailOpen has Decide admit when Redis is silent or fails, unless the cost could never pass. Overload admits nothing: see [Limiter.Decide].
func FailOpen() Option { return failWith(pawl.Decision{Allowed: true}) }

// FailClosed has Decide refuse when Redis is silent or fails, with a RetryAfter of a second.
func FailClosed() Option { return failWith(pawl.Decision{RetryAfter: time.Second}) }

func failWith(verdict pawl.Decision) Option {
	return func(c *config) error {
		c.failsOpen = verdict.Allowed
		return c.setSubstitute(func(_ context.Context, r pawl.Request, limit int64) (pawl.Decision, error) {
			d := verdict
			if r.Cost < 0 || r.Cost > limit {
				d = pawl.Decision{Never: true}
			}
			d.Limit = limit
			return d, nil
		})
	}
}

// FallBack has Decide ask g when Redis is silent or fails. Give it a local limiter with this node's share of the limit.
// A Charge or a Refund then goes to g too, and is no error if [pawl.Adjust] can apply it there.
func FallBack(g pawl.Gate) Option {
	return func(c *config) error {
		if isNil(g) {
			return errors.New("the gate of FallBack is nil")
		}
		c.fallBack = g
		return c.setSubstitute(func(ctx context.Context, r pawl.Request, _ int64) (pawl.Decision, error) { return g.Decide(ctx, r) })
	}
}

func (c *config) setSubstitute(decide func(context.Context, pawl.Request, int64) (pawl.Decision, error)) error {
	if c.substitute != nil {
		return errors.New("FailOpen, FailClosed and FallBack exclude one another")
	}
	c.substitute = decide
	return nil
}

// OnError has f called with each error that no caller gets: those that [FailOpen], [FailClosed] or [FallBack] hide,
// a failure to hand prepaid permits back, and, once, that another policy has been in use under the same name for ten minutes.
// It may run concurrently, and must not call Close.
// The default logs one in ten seconds to log/slog.
func OnError(f func(error)) Option {
	return func(c *config) error {
		c.onError = f
		if f == nil {
			return errors.New("the function of OnError is nil")
		}
		return nil
	}
}

func configure(client redis.UniversalClient, opts []Option) (config, error) {
	if isNil(client) {
		return config{}, fmt.Errorf("%w Redis client: it is nil", pawl.ErrInvalid)
	}
	logs, err := pawl.New(pawl.GCRA(pawl.Every(10*time.Second), 1))
	c := config{timeout: defaultTimeout, onError: func(err error) {
		if errors.Is(err, errRival) {
			slog.Warn("pawlredis: two limits may have one name", "error", err)
		} else if logs.Allow() {
			slog.Warn("pawlredis: carrying on without Redis", "error", err)
		}
	}}
	for _, apply := range opts {
		if apply == nil {
			return c, fmt.Errorf("%w option: it is nil", pawl.ErrInvalid)
		}
		if err := apply(&c); err != nil {
			return c, fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
		}
	}
	return c, err
}

func isNil[Interface any](i Interface) bool {
	v := reflect.ValueOf(i)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}
