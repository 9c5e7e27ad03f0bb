package quota

import (
	"context"
	"fmt"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/table"
)

const defaultMaxAccounts = 1 << 24

// Memory returns the store that keeps accounts in this process, so tiers and credit end with it.
//
// An account is forgotten once it is as a new one would be. At maxAccounts, the request of a new one is refused with Full.
// TopUp, Move and Charge may add as many again, so that a flood of strangers cannot block a purchase; then they fail with [pawl.ErrFull].
func Memory(maxAccounts int) Store {
	return func(c Config) (Ledger, error) {
		if maxAccounts < 1 {
			return nil, fmt.Errorf("%w store: maxAccounts is %d, want at least 1", pawl.ErrInvalid, maxAccounts)
		}
		book, err := limiter.NewBook(limiter.BookConfig{
			Tiers: bookTiers(c.Tiers), Default: c.Default, MaxAccounts: maxAccounts,
			Shared: rulesOf(c.Shared), Unlimited: rulesOf(pawl.Unlimited()),
		})
		return &memory{book}, err
	}
}

func bookTiers(tiers []Tier) (converted []limiter.Tier) {
	for _, t := range tiers {
		converted = append(converted, limiter.Tier{Name: t.Name, Allowance: rulesOf(t.Allowance), Headroom: t.Headroom})
	}
	return converted
}

func init() {
	gate.StoreOf = func(g any) (book *limiter.Book, store any) {
		q, ok := g.(*Quota)
		if !ok || q == nil {
			return nil, g
		}
		if m, ok := q.store().(*memory); ok {
			return m.book, g
		}
		return nil, q.store()
	}
}

type memory struct{ book *limiter.Book }

func (m *memory) Decide(_ context.Context, r pawl.Request) (d pawl.Decision, _ error) {
	m.book.Spend(r.Key, r.Cost, (*limiter.Decision)(&d))
	return d, nil
}

func (m *memory) Balance(_ context.Context, account string) (Balance, error) {
	tier, allowance, credit := m.book.Balance(account)
	return Balance{Tier: tier, Allowance: allowance, Credit: credit}, nil
}

func (m *memory) TopUp(_ context.Context, account string, amount int64, id string) error {
	return m.book.TopUp(account, amount, id)
}

func (m *memory) Move(_ context.Context, account, tier string) error {
	return m.book.Move(account, tier)
}

func (m *memory) Charge(_ context.Context, account string, n int64) error {
	return m.book.Charge(account, n)
}

func (m *memory) Refund(_ context.Context, account string, n int64) error {
	return m.book.Charge(account, -n)
}

func (m *memory) Reset(_ context.Context, account string) error {
	m.book.Reset(table.IDOf(account))
	return nil
}

func (m *memory) SetTiers(tiers []Tier) error { return m.book.SetTiers(bookTiers(tiers)) }
