package quota_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func (q till) ticket(account string, cost int64) *pawl.Ticket {
	return new(check.Must(pawl.DecideAll(q.t.Context(), pawl.Check{Gate: q.Quota, Key: account, Cost: cost})))
}

func TestTiersChangeUnderTheirAccounts(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		q.move("ann", "vip")
		q.spend("ann", 30)
		q.spend("bob", 8)
		regular, gold := quota.Tier{Name: "Regular", Allowance: policy("calendar 40/month in UTC")}, quota.Tier{Name: "gold", Allowance: policy("500/h")}
		check.Is(t, q.SetTiers(gold), quota.ErrUnknownTier, "regular")
		check.Is(t, q.SetTiers(regular, regular), pawl.ErrInvalid, "name")
		q.want("bob", "regular", 2, 0)

		check.Is(t, q.SetTiers(gold, regular), nil)
		q.want("bob", "regular", 32, 0)
		q.spend("bob", 1)
		q.spend("ann", 1)
		time.Sleep(time.Hour)
		q.want("bob", "regular", 31, 0)
		q.want("ann", "regular", 9, 0)
		check.Is(t, q.Move(t.Context(), "bob", "vip"), quota.ErrUnknownTier)
		q.move("bob", "gold")
		q.want("bob", "gold", 491, 0)

		check.Is(t, q.SetTiers(regular, quota.Tier{Name: "vip", Allowance: policy("100/h")}, quota.Tier{Name: "gold", Allowance: pawl.Unlimited()}), nil)
		q.want("ann", "vip", 69, 0)
		q.move("bob", "vip")
		q.want("bob", "vip", 91, 0)
	})
}

func TestChangingTiersUnderTrafficLosesNoUse(t *testing.T) {
	tier := func(text string) quota.Tier { return quota.Tier{Name: "a", Allowance: policy(text)} }
	q := till{check.Must(quota.New(quota.Config{Tiers: []quota.Tier{tier("0/s burst 5000")}})), t}
	var running sync.WaitGroup
	for range 3 {
		running.Go(func() {
			for range 1000 {
				q.spend("ann", 1)
			}
		})
	}
	for range 50 {
		check.Is(t, errors.Join(q.SetTiers(tier("0/h burst 6000")), q.SetTiers(tier("0/s burst 5000"))), nil)
	}
	running.Wait()
	q.want("ann", "a", 2000, 0)
}

func TestChargeRefundAndReset(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		ctx := t.Context()
		check.Is(t, errors.Join(q.TopUp(ctx, "bob", 5, ""), q.Charge(ctx, "bob", 35), q.Charge(ctx, "bob", -9)), nil)
		q.want("bob", "regular", 0, 0)
		check.Equal(t, "the debt", q.spend("bob", 1).RetryAfter, 2100*time.Millisecond)
		check.Is(t, q.Refund(ctx, "bob", 23), nil)
		q.want("bob", "regular", 0, 5)
		check.Is(t, q.Refund(ctx, "bob", 5), nil)
		q.want("bob", "regular", 3, 5)
		check.Is(t, q.Refund(ctx, "bob", 1000), nil)
		q.spend("bob", 12)
		check.Is(t, q.Reset(ctx, "bob"), nil)
		q.want("bob", "regular", 10, 3)
	})
}

func TestSettlementOfCredit(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		ctx := t.Context()
		check.Is(t, q.TopUp(ctx, "bob", 100, ""), nil)
		ticket := q.ticket("bob", 110)
		time.Sleep(time.Hour) // The account has been forgotten.
		q.spend("bob", 10)
		check.Is(t, ticket.Settle(ctx, 0, 5), nil)
		q.want("bob", "regular", 0, 100)

		q.move("bob", "prepaid")
		check.Is(t, q.ticket("bob", 50).Settle(ctx, 0, 130), nil)
		q.want("bob", "prepaid", 0, -30)
		check.Equal(t, "in debt", q.spend("bob", 1), pawl.Decision{Never: true})
		check.Is(t, q.TopUp(ctx, "bob", 40, ""), nil)
		q.want("bob", "prepaid", 0, 10)
	})
}

func TestRefundGivesBackTheCreditOfTheLastDay(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		ctx := t.Context()
		q.move("bob", "prepaid")
		check.Is(t, q.TopUp(ctx, "bob", 1500, ""), nil)
		q.spend("bob", 1000)
		check.Is(t, q.Refund(ctx, "bob", 5000), nil)
		q.want("bob", "prepaid", 0, 1500)

		q.spend("bob", 100)
		time.Sleep(20 * time.Hour)
		q.spend("bob", 10)
		time.Sleep(4 * time.Hour)
		check.Is(t, q.Refund(ctx, "bob", 110), nil)
		q.want("bob", "prepaid", 0, 1400)

		ticket := q.ticket("bob", 400)
		check.Is(t, errors.Join(q.Refund(ctx, "bob", 400), ticket.Settle(ctx, 0, 0)), nil)
		q.want("bob", "prepaid", 0, 1400)

		check.Is(t, errors.Join(q.Charge(ctx, "bob", 1500), q.Reset(ctx, "bob"), q.Refund(ctx, "bob", 1500)), nil)
		q.want("bob", "prepaid", 0, 1400)
	})
}

func TestAccountOutlastsItsCreditForARefund(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		check.Is(t, q.TopUp(t.Context(), "bob", 1000, ""), nil)
		q.spend("bob", 1010)
		time.Sleep(23 * time.Hour)
		check.Is(t, q.Refund(t.Context(), "bob", 1010), nil)
		q.want("bob", "regular", 10, 1000)
	})
}
