// Package quota treats a limit as a currency: each account has a tier with a refilling allowance, and bought credit
// that it spends once the allowance is gone. A shared capacity can shed the lower tiers first under overload.
//
// A [Quota] is a [pawl.Gate] whose keys are accounts.
package quota

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
)

// ErrUnknownTier is wrapped by the error for a tier that the Config does not have.
var ErrUnknownTier = errors.New("quota: unknown tier")

// Balance is an account's standing.
type Balance struct {
	// Tier is the tier's name, in lower case.
	Tier string
	// Allowance is what is left of the tier's allowance. It is math.MaxInt64 if that is unlimited.
	Allowance int64
	// Credit is what is left of all top-ups. It is negative if a tier without an allowance has been charged more: see [Quota.Charge].
	Credit int64
}

// Store opens the place where a quota keeps its accounts. It is given a valid Config whose names are in lower case.
type Store func(Config) (Ledger, error)

// Ledger is an open [Store]. It does what the methods of [Quota] say, and is safe for concurrent use.
// If it is an io.Closer, [Quota.Close] closes it. The quota has checked each amount and ID, and gives only tiers that are in force.
type Ledger interface {
	pawl.Gate
	Balance(ctx context.Context, account string) (Balance, error)
	TopUp(ctx context.Context, account string, amount int64, id string) error
	Move(ctx context.Context, account, tier string) error
	Charge(ctx context.Context, account string, n int64) error
	Refund(ctx context.Context, account string, n int64) error
	Reset(ctx context.Context, account string) error
	SetTiers(tiers []Tier) error
}

// Quota never lets an account spend more than its allowance and its credit, nor all accounts more than the shared capacity.
// Make one with [New]. In memory it needs no closing.
type Quota struct {
	described
	ledger Ledger
	// config is clean. Only the holder of changing writes it.
	config   atomic.Pointer[Config]
	changing sync.Mutex
}

// New returns a quota. A fault in the Config gives an error that wraps [pawl.ErrInvalid] or [errors.ErrUnsupported].
func New(c Config) (*Quota, error) {
	c, err := c.clean()
	if err != nil {
		return nil, err
	}
	open := c.Store
	if open == nil {
		open = Memory(defaultMaxAccounts)
	}
	q := new(Quota)
	q.config.Store(&c)
	own := c // The store may keep or change what it is given.
	own.Tiers = slices.Clone(c.Tiers)
	q.ledger, err = open(own)
	if err == nil && misuse.IsNil(q.ledger) {
		err = fmt.Errorf("%w store: it has opened a nil Ledger", pawl.ErrInvalid)
	}
	if err != nil {
		return nil, err
	}
	q.describe()
	return q, nil
}

// Close closes the quota's store. One on Redis first gives back what it has taken for callers who have left, and has an error if it could not.
// In memory, Close does nothing.
func (q *Quota) Close() error {
	if closer, ok := q.store().(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (q *Quota) store() Ledger {
	if q.ledger == nil {
		panic("quota: the zero Quota is not usable: make one with quota.New")
	}
	return q.ledger
}

// Decide charges the request's Cost to the account named by its Key: to the allowance as far as that goes, and the rest
// to the credit. A refusal charges nothing. It never books ahead, whatever the MaxWait.
//
// Limit and Remaining count the credit, and are at most what the shared capacity offers the tier.
// Never means that only a top-up or another tier can help, if anything can.
func (q *Quota) Decide(ctx context.Context, r pawl.Request) (pawl.Decision, error) {
	r.MaxWait = 0
	if r.Cost == 0 {
		r.Cost = 1
	}
	d, err := q.store().Decide(ctx, r)
	if _, inMemory := q.ledger.(*memory); err == nil && !inMemory {
		q.blame(ctx, r.Key, r.Cost, limiter.Decision(d))
	}
	return d, err
}

// Balance returns an account's standing. An account that was never seen has the default tier's whole allowance.
func (q *Quota) Balance(ctx context.Context, account string) (Balance, error) {
	return q.store().Balance(ctx, account)
}

// TopUp adds credit, which does not expire. An amount that is not positive, or would take the credit above 2^53-1,
// gives an error that wraps [pawl.ErrInvalid] and changes nothing.
//
// The id, of up to 128 bytes, makes it safe to repeat: a top-up with the id of one of the account's last 1,000 within
// 30 days adds nothing, and is an error if its amount differs. An empty id is never a repeat.
func (q *Quota) TopUp(ctx context.Context, account string, amount int64, id string) error {
	switch {
	case amount < 1 || amount > ledger.MaxCredit:
		return fmt.Errorf("%w top-up: the amount is %d, want 1 to 2^53-1", pawl.ErrInvalid, amount)
	case len(id) > maxName:
		return fmt.Errorf("%w top-up: the id has %d bytes, want at most %d", pawl.ErrInvalid, len(id), maxName)
	}
	return q.store().TopUp(ctx, account, amount, id)
}

// Move puts an account in a tier. It keeps its credit, and moves to the new allowance as a key does to a plan in [pawl.WithPolicy]:
// what it has used counts there, but no further than to empty, and the old allowance remembers its own use.
func (q *Quota) Move(ctx context.Context, account, tier string) error {
	store, name := q.store(), cleanName(tier)
	if names := q.config.Load().names(); !slices.Contains(names, name) {
		return unknownTier(tier, names)
	}
	return store.Move(ctx, account, name)
}

func unknownTier(name string, known []string) error {
	return fmt.Errorf("%w %.40q, want one of %q", ErrUnknownTier, name, known)
}
