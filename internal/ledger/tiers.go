package ledger

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// Tier is a valid quota.Tier.
type Tier struct {
	Name      string
	Allowance policy.Rules
	Headroom  int64
}

// tierID stands for the name of a tier for as long as the book lasts, also while no tier has that name.
type tierID uint16

const defaultTier tierID = 0

// tier is how the accounts of one tierID are served. If no tier has its name, that is as the default.
type tier struct {
	Tier
	allowance bucket
	// meter is that of the latest allowance that had one, as accounts still have their use in it.
	meter *atomic.Meter
}

// tierSet is the tiers that are in force, by their IDs. It is immutable, and is the table.Policy of the accounts.
type tierSet struct {
	book  *Book
	tiers []tier
	names []string
}

// next returns the set that has the given tiers. Those whose allowance stays keep their meters.
func (s *tierSet) next(tiers []Tier) (*tierSet, error) {
	next := &tierSet{book: s.book, names: slices.Clone(s.names)}
	for _, t := range tiers {
		if !slices.Contains(next.names, t.Name) {
			next.names = append(next.names, t.Name)
		}
	}
	if len(next.names) > math.MaxUint16 {
		return nil, fmt.Errorf("%w quota: its tiers have had over %d different names", misuse.ErrInvalid, math.MaxUint16)
	}
	next.tiers = make([]tier, len(next.names))
	copy(next.tiers, s.tiers)
	for id, name := range next.names {
		t, wanted := &next.tiers[id], next.tiers[defaultTier].Tier
		if i := slices.IndexFunc(tiers, func(t Tier) bool { return t.Name == name }); i >= 0 {
			wanted = tiers[i]
		}
		if t.Allowance != wanted.Allowance {
			allowance, err := newBucket(wanted.Allowance, s.book.clock.Epoch())
			if err != nil {
				return nil, err
			}
			t.allowance, t.meter = allowance, cmp.Or(allowance.meter, t.meter)
		}
		t.Tier = wanted
	}
	return next, nil
}

// SetTiers changes the tiers, among which is the default. Each account passes to its tier's new allowance with its use.
func (b *Book) SetTiers(tiers []Tier) error {
	b.changing.Lock()
	defer b.changing.Unlock()
	old := b.current
	next, err := old.next(tiers)
	if err != nil {
		return err
	}
	b.accounts.Migrate(next, func(_ table.Name[string], word atomic.State, from, to []uint64) atomic.State {
		copy(to, from)
		a, now := accountIn(to), b.clock.Now()
		a.carry(now, old.tiers[a.meteredTier].meter, next.tiers[a.meteredTier].meter)
		a.move(now, a.tier, next.tiers)
		return word
	})
	b.current = next
	return nil
}

func (*tierSet) Width() int { return accountWords }

func (*tierSet) Fresh(words []uint64, _ time.Duration) atomic.State {
	*accountIn(words) = account{}
	return 0
}

func (s *tierSet) FreshAt(_ atomic.State, words []uint64) time.Duration {
	a := accountIn(words)
	if a.credit != 0 || a.tier != defaultTier {
		return atomic.Never
	}
	if meter := s.tiers[a.meteredTier].meter; meter != nil {
		return max(meter.FullAt(a.used), a.keptUntil)
	}
	return a.keptUntil
}

func (s *tierSet) Forgotten(words []uint64) {
	if a, receipts := accountIn(words), &s.book.receipts; a.receipts != 0 {
		receipts.mu.Lock()
		defer receipts.mu.Unlock()
		receipts.lists.Delete(a.receipts)
	}
}
