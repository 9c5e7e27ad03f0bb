package quota

import (
	"context"
	"fmt"
	"slices"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/ledger"
)

const defaultMaxAccounts = 1 << 24

// Memory returns the store that keeps accounts in this process, so tiers and credit end with it.
//
// An account is forgotten once it is as a new one would be. At maxAccounts, the request of a new one is refused with Full.
// TopUp and Move may add as many again, so that a flood of strangers cannot block a purchase; then they fail with [pawl.ErrFull].
func Memory(maxAccounts int) Store {
	return func(c Config) (Ledger, error) {
		if maxAccounts < 1 {
			return nil, fmt.Errorf("%w store: maxAccounts is %d, want at least 1", pawl.ErrInvalid, maxAccounts)
		}
		m := &memory{tiers: c.names()}
		plan := ledger.Plan{Default: slices.Index(m.tiers, c.Default), Shared: c.Shared, MaxAccounts: maxAccounts}
		for _, tier := range c.Tiers {
			plan.Tiers = append(plan.Tiers, ledger.Tier{Allowance: tier.Allowance, Headroom: tier.Headroom})
		}
		var err error
		m.book, err = ledger.New(plan)
		return m, err
	}
}

type memory struct {
	book  *ledger.Book
	tiers []string
}

func (m *memory) Decide(_ context.Context, r pawl.Request) (pawl.Decision, error) {
	return m.book.Spend(r.Key, r.Cost), nil
}

func (m *memory) Balance(_ context.Context, account string) (Balance, error) {
	tier, allowance, credit := m.book.Balance(account)
	return Balance{Tier: m.tiers[tier], Allowance: allowance, Credit: credit}, nil
}

func (m *memory) TopUp(_ context.Context, account string, amount int64, id string) error {
	return m.book.TopUp(account, amount, id)
}

func (m *memory) Move(_ context.Context, account, tier string) error {
	return m.book.Move(account, slices.Index(m.tiers, tier))
}
