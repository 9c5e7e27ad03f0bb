package pawl

import (
	"context"
	"fmt"
	"time"

	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/shard"
)

const defaultMaxKeys = 1 << 24

// Keyed enforces one [Policy] for each key separately: every key decides as a [Limiter] of its own would.
// A key is forgotten within 40 seconds after its state equals a fresh one, and never before.
// Make one with [NewKeyed]. It needs no closing.
//
// On a known key it is lock-free wherever a Limiter is, also while the table grows. A new key takes a short lock.
//
// Under a lock-free policy, a key costs about 33 bytes however long it is. One of more than 15 bytes is known by 127 bits
// of a keyed hash: the odds that any two of a billion keys share a limit are below 1 in 10^18, also if an attacker chooses them.
// That holds for numbers, strings, netip.Addr, and small structs and arrays of them. A key that has a pointer or an interface
// in it is stored as it is, with whatever it points to, which can stay reachable for a while after the key is forgotten.
// As in a map, an unhashable one panics.
type Keyed[K comparable] struct {
	core limiter.Keyed[K]
}

// KeyedOption configures a [Keyed].
type KeyedOption func(*keyedConfig)

type keyedConfig struct {
	core limiter.KeyedConfig
}

// MaxKeys sets the most keys that are remembered at once. The default is 1<<24.
//
// No key is ever reset to make room. At a full table, a request of a new key is refused with Full,
// and a Charge of one is not recorded.
func MaxKeys(n int) KeyedOption { return func(c *keyedConfig) { c.core.MaxKeys = n } }

// AdmitWhenFull has a full table decide for a new key as for a fresh one, with Full set, and record nothing.
// Whoever can invent keys can then escape the limit, but cannot lock new users out.
func AdmitWhenFull() KeyedOption { return func(c *keyedConfig) { c.core.AdmitWhenFull = true } }

// KeysStartAt is [StartAt] for a table. Such a table forgets idle keys by the times that it is given, and not by the clock,
// so a replay needs memory only for the keys that are in use at once.
func KeysStartAt(t time.Time) KeyedOption { return func(c *keyedConfig) { c.core.Start = &t } }

// TableBy spreads the table over the plan's shards in place of those detected.
func TableBy(plan shard.Plan) KeyedOption { return func(c *keyedConfig) { c.core.Plan = plan } }

// NewKeyed returns a limiter without keys. Its error wraps [ErrInvalid].
func NewKeyed[K comparable](p Policy, opts ...KeyedOption) (*Keyed[K], error) {
	options := keyedConfig{limiter.KeyedConfig{MaxKeys: defaultMaxKeys, Plan: shard.Detect().Plan()}}
	for _, apply := range opts {
		if apply == nil {
			return nil, errNilOption
		}
		apply(&options)
	}
	config := options.core
	if config.MaxKeys < 1 {
		return nil, fmt.Errorf("%w option: MaxKeys is %d, want at least 1", ErrInvalid, config.MaxKeys)
	}
	if err := config.Plan.Validate(); err != nil {
		return nil, fmt.Errorf("%w shard plan: %w", ErrInvalid, err)
	}
	k := new(Keyed[K])
	if err := k.core.Init(p.rules, config); err != nil {
		return nil, err
	}
	return k, nil
}

// Policy returns the policy in force.
func (k *Keyed[K]) Policy() Policy { return Policy{k.core.Policy().Rules} }

// Len returns the number of keys that are remembered.
func (k *Keyed[K]) Len() int { return k.core.Len() }

// Allow is [Limiter.Allow] for one key.
func (k *Keyed[K]) Allow(key K) bool { return k.core.Allow(key) }

// AllowBatch sets allowed[i] to Allow(keys[i]), in order. On a table too large for the cache it is several times faster,
// as it fetches many keys at once and shares a clock reading among them.
//
// It panics, having taken nothing, if the slices differ in length.
func (k *Keyed[K]) AllowBatch(keys []K, allowed []bool) { k.core.AllowBatch(keys, allowed) }

// Take is [Limiter.Take] for one key.
func (k *Keyed[K]) Take(key K, n int64) (d Decision) {
	k.core.Take(key, n, (*limiter.Decision)(&d))
	return d
}

// TakeAt is [Limiter.TakeAt] for one key. An old time gets no second burst from a key that has been forgotten:
// before the time at which the last forgotten key became fresh, a new key counts as still refilling.
func (k *Keyed[K]) TakeAt(key K, now time.Time, n int64) Decision {
	return Decision(k.core.TakeAt(key, now, n))
}

// Peek is [Limiter.Peek] for one key. It does not add the key.
func (k *Keyed[K]) Peek(key K) Decision { return Decision(k.core.Peek(key)) }

// Reserve is [Limiter.Reserve] for one key.
func (k *Keyed[K]) Reserve(key K, n int64, maxWait time.Duration) Reservation {
	return newReservation(k.core.Reserve(key, n, maxWait))
}

// Wait is WaitN(ctx, key, 1).
func (k *Keyed[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Limiter.WaitN] for one key. A new key at a full table fails with [ErrFull].
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int64) error {
	return k.core.WaitN(ctx, key, n)
}

// Refund is [Limiter.Refund] for one key.
func (k *Keyed[K]) Refund(key K, n int64) { k.core.Refund(key, n) }

// Charge is [Limiter.Charge] for one key.
func (k *Keyed[K]) Charge(key K, n int64) { k.core.Charge(key, n) }

// Reset forgets a key on the caller's word, with its debt, its bookings and its pause.
func (k *Keyed[K]) Reset(key K) { k.core.Reset(key) }

// PauseUntil is [Limiter.PauseUntil] for one key. Up to MaxKeys keys can be paused at once; a further pause is not recorded.
func (k *Keyed[K]) PauseUntil(key K, t time.Time) { k.core.PauseUntil(key, t) }

// Resume is [Limiter.Resume] for one key.
func (k *Keyed[K]) Resume(key K) { k.core.Resume(key) }

// SetPolicy is [Limiter.SetPolicy] for all keys. It takes time in proportion to their number, and holds up no request
// for longer than growth does: each key changes at some instant during the call.
func (k *Keyed[K]) SetPolicy(p Policy) error { return k.core.SetPolicy(p.rules) }
