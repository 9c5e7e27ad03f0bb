package limiter

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/shard"
)

// KeyedConfig is the options of a Keyed, once they have been checked.
type KeyedConfig struct {
	MaxKeys       int
	AdmitWhenFull bool
	Plan          shard.Plan
	// Start is nil unless the table begins in the past.
	Start *time.Time
}

// Keyed is a limit for each key. Its verbs are those of a [Limiter], with the key first.
type Keyed[K comparable] struct {
	table *keyTable[K]
	clock *clock.Clock
	// latestPause is the end of the latest pause of any key, and pauses is nil until there has been one.
	latestPause pause
	pauses      atomic.Pointer[keyTable[K]]
	lines       keyLines[K]
	returns     keyReturns[K]
	// own is the keys under the table's policy, and plans has them under others.
	own   KeyedGate[K]
	plans planSet[K]
	// tiers is nil unless the keys are the accounts of a Book.
	tiers *tiers
	// history is nil unless the table has begun in the past.
	history *table.History
	config  KeyedConfig
	rank    rank
	// current is the policy that every key is under, or is leaving. Only the holder of mu writes it.
	current atomic.Pointer[policy.Compiled]
	mu      sync.Mutex
}

// Init prepares a zero Keyed.
func (k *Keyed[K]) Init(rules policy.Rules, config KeyedConfig) error {
	k.clock, k.config, k.rank = new(clock.Clock), config, nextRank()
	k.own.keys = k
	k.clock.Start()
	if config.Start != nil {
		k.clock.StartAt(*config.Start)
		k.history = new(table.History)
		if err := checkStart(k.clock); err != nil {
			return err
		}
	}
	compiled, err := k.compile(rules)
	if err != nil {
		return err
	}
	k.current.Store(compiled)
	k.table = table.New[K, *guest](compiled, k.tableConfig())
	return nil
}

func (k *Keyed[K]) compile(rules policy.Rules) (*policy.Compiled, error) {
	compiled, err := policy.Compile(rules, k.clock.Epoch())
	if err != nil {
		return nil, err
	}
	return compiled, checkLasts(compiled, k.clock)
}

func (k *Keyed[K]) tableConfig() table.Config {
	return table.Config{MaxKeys: k.config.MaxKeys, Plan: k.config.Plan, Clock: k.clock, History: k.history}
}

func (k *Keyed[K]) mustBeMade() {
	if k == nil || k.table == nil {
		panic("pawl: the zero Keyed is not usable: make one with pawl.NewKeyed")
	}
}

// name returns a key as the table knows it.
func (k *Keyed[K]) name(key K) table.Name[K] {
	k.mustBeMade()
	return k.table.Name(key)
}

// Policy returns the policy in force.
func (k *Keyed[K]) Policy() *policy.Compiled {
	k.mustBeMade()
	return k.current.Load()
}

// Len returns the number of keys that are remembered.
func (k *Keyed[K]) Len() int {
	k.mustBeMade()
	return k.table.Len()
}

// Allow takes one token if it is there.
func (k *Keyed[K]) Allow(key K) bool {
	k.mustBeMade()
	var name table.Name[K]
	k.table.SetName(&name, key)
	return k.takeBegun(k.table.Begin(&name), &name, nil, 1, nil) == admitted
}

// Take fills in d, which is zero.
func (k *Keyed[K]) Take(key K, n int64, d *Decision) {
	k.mustBeMade()
	var name table.Name[K]
	k.table.SetName(&name, key)
	if k.takeNow(&name, nil, n, d) == undecided {
		*d = k.takeInTurn(&name, plan{}, n, 0)
	}
}

// TakeAt is Take at a given time.
func (k *Keyed[K]) TakeAt(key K, now time.Time, n int64) Decision {
	name := k.name(key)
	o := op{n: n, hasTime: true, now: sinceEpoch(now, k.clock.Epoch())}
	k.ask(&name, plan{}, &o)
	return o.Decision
}

// Peek answers as Take(1) would, but takes nothing and adds no key.
func (k *Keyed[K]) Peek(key K) Decision {
	o := op{verb: Peek, n: 1}
	k.ask(new(k.name(key)), plan{}, &o)
	return o.Decision
}

// Reserve books n tokens that are there within maxWait.
func (k *Keyed[K]) Reserve(key K, n int64, maxWait time.Duration) (Decision, *Booking) {
	o := op{verb: Reserve, n: n, maxWait: maxWait}
	k.ask(new(k.name(key)), plan{}, &o)
	if o.Delay == 0 {
		return o.Decision, nil
	}
	receipt := o.receipt
	return o.Decision, &Booking{undo: func() { k.giveBack(new(k.name(key)), plan{}, &op{verb: verbCancel, receipt: receipt}) }}
}

// WaitN blocks until n tokens are the caller's.
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int64) error {
	k.mustBeMade()
	if err := ctx.Err(); err != nil {
		return err
	}
	var name table.Name[K]
	k.table.SetName(&name, key)
	d := k.try(&name, plan{}, n)
	if d.Allowed {
		return nil
	}
	id, stored := name.Split()
	return finishWait(ctx, n, d, &KeyedGate[K]{keys: k, stored: stored}, id)
}

// Refund gives n tokens back.
func (k *Keyed[K]) Refund(key K, n int64) {
	if n > 0 {
		k.giveBack(new(k.name(key)), plan{}, &op{verb: verbRefund, n: n})
	}
}

// giveBack runs a refund or a cancel, after which the key may be idle sooner, and its line may have a token.
func (k *Keyed[K]) giveBack(name *table.Name[K], p plan, o *op) {
	k.do(name, p, o)
	k.afterRefund(name)
}

func (k *Keyed[K]) afterRefund(name *table.Name[K]) {
	k.table.ScheduleSweep()
	k.lines.of(name).Wake()
}

// Charge takes n tokens whatever the balance.
func (k *Keyed[K]) Charge(key K, n int64) {
	if n > 0 {
		k.do(new(k.name(key)), plan{}, &op{verb: verbCharge, n: n})
	}
}

// Reset forgets a key and its pause.
func (k *Keyed[K]) Reset(key K) { k.reset(new(k.name(key))) }

// SetPolicy changes the policy of every key, or of none if it returns an error.
func (k *Keyed[K]) SetPolicy(rules policy.Rules) error {
	defer k.lines.hub.WakeAll()
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.Policy()
	if rules == old.Rules {
		return nil
	}
	next, err := k.compile(rules)
	if err != nil {
		return err
	}
	k.table.Migrate(next, k.converter(new(policy.NewChange(old, next))))
	k.current.Store(next)
	return nil
}
