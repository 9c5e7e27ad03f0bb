package pawlredis

import (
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

// failureMode says what Decide does in an outage.
type failureMode uint8

const (
	returnError failureMode = iota
	failOpen
	failClosed
	fallBack
)

type config struct {
	prepaid bool
	timeout time.Duration
	group   func(key string) string
	// leaseTime is 0 unless the option is given.
	leaseTime time.Duration
	mode      failureMode
	// fallBack is the gate of the option, in that mode.
	fallBack pawl.Gate
	onError  func(error)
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
func FailOpen() Option { return func(c *config) error { return c.setMode(failOpen) } }

// FailClosed has Decide refuse when Redis is silent or fails, with a RetryAfter of a second.
func FailClosed() Option { return func(c *config) error { return c.setMode(failClosed) } }

// FallBack has Decide ask g when Redis is silent or fails. Give it a local limiter with this node's share of the limit.
// A Charge or a Refund then goes to g too, and is no error if [pawl.Adjust] can apply it there.
//
// Under a plan, or after SetPolicy, a node admits the same share of that policy as g's own was of the limiter's at [New].
// A [pawl.KeyedGate] is asked through [pawl.WithPolicy]. For a plain [pawl.Limiter], each other policy gets a limiter of
// its own, without g's hooks. Any other gate is asked as it is, and so is g for a [Store] or a limiter that began Unlimited.
func FallBack(g pawl.Gate) Option {
	return func(c *config) error {
		if isNil(g) {
			return errors.New("the gate of FallBack is nil")
		}
		c.fallBack = g
		return c.setMode(fallBack)
	}
}

func (c *config) setMode(mode failureMode) error {
	if c.mode != returnError {
		return errors.New("FailOpen, FailClosed and FallBack exclude one another")
	}
	c.mode = mode
	return nil
}

func (c *config) failsOpen() bool { return c.mode == failOpen }

// OnError has f called with each error that no caller gets: those that [FailOpen], [FailClosed] or [FallBack] hide,
// a failure to give back tokens or leases or to renew those, and, once, that another policy has been in use under the same name for ten minutes.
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
