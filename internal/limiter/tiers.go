package limiter

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	stdatomic "sync/atomic"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// Tier is a valid quota.Tier.
type Tier struct {
	Name string
	// Allowance is empty if there is none.
	Allowance policy.Rules
	Headroom  int64
}

// noAllowance is the policy of a tier without one: a bucket that holds nothing. An account that has no state keeps one of these.
var noAllowance = func() *policy.Compiled {
	never, _ := tick.Smooth(0, time.Second, 0) // It fits.
	return &policy.Compiled{Shape: policy.OneWord, Meter: atomic.Meter(tick.NewBucket(never, 0)), QueueTime: tick.Never}
}()

// CheckAllowance returns an error unless some valid rules can be an allowance or the shared capacity.
func CheckAllowance(rules policy.Rules) error {
	if rules.Len() == 1 && isAllowance(rules.At(0).Kind) {
		return nil
	}
	var supported []string
	for kind := range policy.Kinds {
		if isAllowance(kind) {
			supported = append(supported, kind.Name)
		}
	}
	return fmt.Errorf("the policy is %q, want one rule of the kinds %v: %w", rules, supported, errors.ErrUnsupported)
}

// isAllowance leaves out the kinds of several words, and those that are about booking, which a quota never does.
func isAllowance(k *policy.Kind) bool { return k.Stateless || k.IsBucket() && !k.Queues }

// tiers is those of a Book. A name keeps its number for as long as the book lasts, also while no tier has it. The default's is 0.
type tiers struct {
	current stdatomic.Pointer[tierSet]
	// mu guards names, and every change of current.
	mu    sync.Mutex
	names []string
}

// tierSet is the tiers that are in force. It is immutable.
type tierSet struct {
	// byNumber has the default for a name that no tier has.
	byNumber     []tier
	haveHeadroom bool
}

type tier struct {
	Tier
	allowance plan
}

// of returns the tier that an account is served as.
func (ts *tiers) of(account *ledger.Account) *tier {
	number := account.Tier() // First, as the set that is in force by then knows it.
	return &ts.current.Load().byNumber[number]
}

func (ts *tiers) numberOf(name string) uint32 {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return uint32(slices.Index(ts.names, name))
}

// set replaces the tiers, whose allowances become plans of the given keys.
func (ts *tiers) set(wanted []Tier, keys *KeyedGate[string]) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	next, names, byName := new(tierSet), slices.Clip(ts.names), map[string]tier{}
	for _, t := range wanted {
		allowance := plan{policy: noAllowance}
		if t.Allowance != "" {
			g, err := keys.Plan(t.Allowance)
			if err != nil {
				return err
			}
			allowance = g.plan
		}
		byName[t.Name], next.haveHeadroom = tier{t, allowance}, next.haveHeadroom || t.Headroom > 0
		if !slices.Contains(names, t.Name) {
			names = append(names, t.Name)
		}
	}
	if len(names) > math.MaxUint16 {
		return fmt.Errorf("%w quota: its tiers have had over %d different names", misuse.ErrInvalid, math.MaxUint16)
	}
	for _, name := range names {
		t, ok := byName[name]
		if !ok {
			t = byName[names[0]]
		}
		next.byNumber = append(next.byNumber, t)
	}
	ts.names = names
	ts.current.Store(next)
	return nil
}
