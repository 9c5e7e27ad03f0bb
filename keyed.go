package pawl

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/shard"
)

const defaultMaxKeys = 1 << 24

// Keyed enforces one [Policy] for each key separately: every key decides as a [Limiter] of its own would.
// A key is forgotten within 40 seconds after its state equals a fresh one, and never before.
// Make one with [NewKeyed]. It needs no closing.
//
// On a known key it is lock-free wherever a Limiter is, also while the table grows. A new key takes a short lock.
//
// Under a lock-free policy, a key costs about 33 bytes however long it is. One of more than 15 bytes is known by 120 bits
// of a keyed hash: the odds that any two of a billion keys share a limit are below 1 in 10^18, also if an attacker chooses them.
// That holds for numbers, strings, netip.Addr, and small structs and arrays of them. A key that has a pointer or an interface
// in it is stored as it is, with whatever it points to, which can stay reachable for a while after the key is forgotten.
// As in a map, an unhashable one panics.
type Keyed[K comparable] struct {
	table *table.Table[K, *kernel]
	clock *clock.Clock
	// latestPause is the end of the latest pause of any key, and pauses is nil until there has been one.
	latestPause pause
	pauses      atomic.Pointer[table.Table[K, *kernel]]
	lines       keyLines[K]
	config      keyedConfig
	rank        rank
	// current is the policy that every key is under, or is leaving. Only the holder of mu writes it.
	current atomic.Pointer[kernel]
	mu      sync.Mutex
}

// KeyedOption configures a [Keyed].
type KeyedOption func(*keyedConfig)

type keyedConfig struct {
	maxKeys       int
	admitWhenFull bool
	plan          shard.Plan
}

// MaxKeys sets the most keys that are remembered at once. The default is 1<<24.
//
// No key is ever reset to make room. At a full table, a request of a new key is refused with Full,
// and a Charge of one is not recorded.
func MaxKeys(n int) KeyedOption { return func(c *keyedConfig) { c.maxKeys = n } }

// AdmitWhenFull has a full table decide for a new key as for a fresh one, with Full set, and record nothing.
// Whoever can invent keys can then escape the limit, but cannot lock new users out.
func AdmitWhenFull() KeyedOption { return func(c *keyedConfig) { c.admitWhenFull = true } }

// TableBy spreads the table over the plan's shards in place of those detected.
func TableBy(plan shard.Plan) KeyedOption { return func(c *keyedConfig) { c.plan = plan } }

// NewKeyed returns a limiter without keys. Its error wraps [ErrInvalid].
func NewKeyed[K comparable](p Policy, opts ...KeyedOption) (*Keyed[K], error) {
	k := &Keyed[K]{clock: new(clock.Clock), config: keyedConfig{maxKeys: defaultMaxKeys, plan: shard.Detect().Plan()}, rank: nextRank()}
	for _, apply := range opts {
		if apply == nil {
			return nil, errNilOption
		}
		apply(&k.config)
	}
	if k.config.maxKeys < 1 {
		return nil, fmt.Errorf("%w option: MaxKeys is %d, want at least 1", ErrInvalid, k.config.maxKeys)
	}
	if err := k.config.plan.Validate(); err != nil {
		return nil, fmt.Errorf("%w shard plan: %w", ErrInvalid, err)
	}
	k.clock.Start()
	compiled, err := compile(p, k.clock.Epoch())
	if err != nil {
		return nil, err
	}
	k.current.Store(compiled)
	k.table = table.New[K](compiled, k.config.maxKeys, k.config.plan, k.clock)
	return k, nil
}

// Policy returns the policy in force.
func (k *Keyed[K]) Policy() Policy { return k.current.Load().policy }

// Len returns the number of keys that are remembered.
func (k *Keyed[K]) Len() int { return k.table.Len() }

// Take is [Limiter.Take] for one key.
func (k *Keyed[K]) Take(key K, n int64) (d Decision) {
	var name table.Name[K]
	k.table.SetName(&name, key)
	if k.takeNow(&name, n, &d) == undecided {
		d = k.takeInTurn(&name, n, 0)
	}
	return d
}

// TakeAt is [Limiter.TakeAt] for one key. An old time gets no second burst from a key that has been forgotten:
// before the time at which the last forgotten key became fresh, a new key counts as still refilling.
func (k *Keyed[K]) TakeAt(key K, now time.Time, n int64) Decision {
	o := op{n: n, stamped: true, now: sinceEpoch(now, k.clock.Epoch())}
	k.ask(new(k.table.Name(key)), &o)
	return o.Decision
}

// Peek is [Limiter.Peek] for one key. It does not add the key.
func (k *Keyed[K]) Peek(key K) Decision {
	o := op{verb: verbPeek, n: 1}
	k.ask(new(k.table.Name(key)), &o)
	return o.Decision
}

// Reserve is [Limiter.Reserve] for one key.
func (k *Keyed[K]) Reserve(key K, n int64, maxWait time.Duration) Reservation {
	o := op{verb: verbReserve, n: n, maxWait: maxWait}
	k.ask(new(k.table.Name(key)), &o)
	if o.Delay == 0 {
		return Reservation{Decision: o.Decision}
	}
	receipt := o.receipt
	return booked(o.Decision, func() { k.giveBack(key, &op{verb: verbCancel, receipt: receipt}) })
}

// Wait is WaitN(ctx, key, 1).
func (k *Keyed[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Limiter.WaitN] for one key. A new key at a full table fails with [ErrFull].
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var name table.Name[K]
	k.table.SetName(&name, key)
	d := k.try(&name, n)
	if d.Allowed {
		return nil
	}
	return waitN(ctx, n, d, &keyLimit[K]{k, name})
}

// Refund is [Limiter.Refund] for one key.
func (k *Keyed[K]) Refund(key K, n int64) {
	if n > 0 {
		k.giveBack(key, &op{verb: verbRefund, n: n})
	}
}

func (k *Keyed[K]) giveBack(key K, o *op) {
	name := k.table.Name(key)
	k.do(&name, o)
	k.table.Stir()
	k.lines.of(&name).Wake()
}

// Charge is [Limiter.Charge] for one key.
func (k *Keyed[K]) Charge(key K, n int64) {
	if n > 0 {
		k.do(new(k.table.Name(key)), &op{verb: verbCharge, n: n})
	}
}

// Reset forgets a key on the caller's word, with its debt, its bookings and its pause.
func (k *Keyed[K]) Reset(key K) {
	forget(k.table, key)
	k.Resume(key)
}

func forget[K comparable](t *table.Table[K, *kernel], key K) {
	entry := t.Lock(new(t.Name(key)))
	defer entry.Unlock()
	if entry.Live() {
		t.Stir() // Only a sweep gives back the key's memory.
		latch.Hold(entry.Word())
		entry.Forget()
	}
}

// SetPolicy is [Limiter.SetPolicy] for all keys. It takes time in proportion to their number, and holds up no request
// for longer than growth does: each key changes at some instant during the call.
func (k *Keyed[K]) SetPolicy(p Policy) error {
	defer k.lines.hub.WakeAll()
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.current.Load()
	if p == old.policy {
		return nil
	}
	next, err := compile(p, k.clock.Epoch())
	if err != nil {
		return err
	}
	change, err := newChange(old, next)
	if err != nil {
		return err
	}
	k.table.Migrate(next, k.convert(&change))
	k.current.Store(next)
	return nil
}
