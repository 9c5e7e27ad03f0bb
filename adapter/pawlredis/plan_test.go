//go:build unix

package pawlredis

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func TestKeyMovesBetweenPlansWithItsUse(t *testing.T) {
	stage := newStage(t)
	l := stage.limiter(t, policy("10/h"), OnError(func(err error) { t.Error(err) }))
	take(l, "k", 3)
	for i, text := range []string{"calendar 20/month in UTC", "sliding-window 30/h", "100/s burst 40 and 40/h"} {
		check.Equal(t, text, take(under(l, text), "k", 1).Remaining, int64(16+9*i))
		check.Equal(t, "under no limit", take(under(l, "unlimited"), "k", 500).Allowed && decideAll(at(under(l, "unlimited"), "k", 500)).Allowed, true)
	}
	check.Equal(t, "back", take(l, "k", 1).Remaining, 3)
	for range 30 { // Plans that take turns are no rival limits.
		stage.sleep(time.Minute)
		take(under(l, "sliding-window 30/h"), "k", 1)
		take(l, "k", 1)
	}
	check.Is(t, check.Error(pawl.WithPolicy(l, policy("warm-up 1/s over 1s"))), errors.ErrUnsupported)
}

func TestMixedPlansShareRuns(t *testing.T) {
	s := redistest.Start(t)
	client, _ := s.Distant(20 * ms)
	l := surveyed(t, s, open(t, client, "test", policy("1/h")))
	before := scriptRuns(s)
	atOnce(900, func(i int) {
		check.Equal(t, "limit", take(under(l, fmt.Sprint(2+i%3, "/h")), strconv.Itoa(i), 1).Remaining, int64(1+i%3))
	})
	check.Equal(t, "few runs", scriptRuns(s)-before < 200, true)
}

func TestServersClockPicksTheCalendarWindow(t *testing.T) {
	for _, skew := range []time.Duration{0, -20 * time.Hour, 20 * time.Hour} {
		stage := newStage(t)
		l := stage.limiter(t, policy("calendar 3/day in Europe/Berlin"))
		l.date = func() time.Time { return stage.now().Add(skew) }
		stage.sleep(time.Date(2100, 3, 27, 22, 0, 0, 0, time.UTC).Sub(stageEpoch))
		for _, hours := range []time.Duration{1, 23, 24} { // The clocks go forward on 28 March.
			check.Equal(t, "admitted", admitted(l, "k", 5), 3)
			check.Equal(t, "the wait", take(l, "k", 1).RetryAfter, hours*time.Hour)
			check.Equal(t, "the key's life", stage.expiresIn("pawl:limit:test:k"), hours*time.Hour)
			stage.sleep(hours * time.Hour)
		}
		l.date = func() time.Time { return stage.now().Add(100 * time.Hour) }
		check.Mentions(t, ask(l, "k"), "clock")
	}
}

func TestCalendarDebtOutlastsTheWindowsThatWereSent(t *testing.T) {
	stage := newStage(t)
	l := stage.limiter(t, policy("calendar 10/month in UTC"))
	check.Is(t, l.Charge(ctx, "k", 75), nil)
	for month := range 7 {
		check.Equal(t, "left", left(l, "k"), 0)
		stage.sleep(stageEpoch.AddDate(0, month+1, 0).Sub(stage.now()))
		check.Is(t, l.PauseUntil(ctx, "k", time.Time{}), nil) // It writes the key.
	}
	check.Equal(t, "left in August", left(l, "k"), 5)
}

func TestResetFromAnotherPolicyReachesACalendar(t *testing.T) {
	stage := newStage(t)
	monthly := stage.limiter(t, policy("calendar 10/month in UTC"))
	take(monthly, "k", 10)
	check.Is(t, stage.limiter(t, policy("1/s")).Reset(ctx, "k"), nil)
	stage.sleep(time.Hour)
	check.Equal(t, "left", left(monthly, "k"), 10)
}

func TestTiersChangeOnRedis(t *testing.T) {
	q := newStage(t).quota(twoTiers())
	take(q, "bob", 8)
	check.Is(t, q.SetTiers(quota.Tier{Name: "regular", Allowance: policy("calendar 40/month in UTC")}, quota.Tier{Name: "gold"}), nil)
	check.Equal(t, "after the change", take(q, "bob", 1).Remaining, 31)
	check.Is(t, q.Move(ctx, "bob", "gold"), nil)
	check.Equal(t, "in the new tier", balance(q, "bob"), quota.Balance{Tier: "gold"})
}

func TestRefundReachesOnlyThePolicyThatWasNamed(t *testing.T) {
	l := newStage(t).limiter(t, policy("fixed-window 10000/day"))
	gates := []pawl.Gate{l, under(l, "20000/day"), under(l, "sliding-window 30000/day")}
	var tickets []*pawl.Ticket
	for _, g := range gates {
		tickets = append(tickets, decideAll(at(g, "k", 1000)))
	}
	for i, g := range gates {
		check.Is(t, errors.Join(tickets[i].Settle(ctx, 0, 10), pawl.Adjust(ctx, g, "k", -5)), nil)
	}
	for i, g := range gates {
		check.Equal(t, "left", take(g, "k", 1).Remaining, int64(10000*(i+1)-2006-i))
	}
}

func TestResetVoidsAPlansTicketsForAsLongAsTheyCouldRefund(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("100/s"))
	plan := under(l, "fixed-window 10/day")
	ticket := decideAll(at(plan, "k", 10))
	check.Is(t, l.Reset(ctx, "k"), nil)
	s.sleep(time.Hour)
	take(plan, "k", 10)
	check.Is(t, ticket.Settle(ctx, 0, 0), nil)
	check.Equal(t, "admitted", admitted(plan, "k", 5), 0)

	check.Is(t, errors.Join(l.Charge(ctx, "debtor", 1<<50), l.Reset(ctx, "debtor")), nil)
	check.Equal(t, "the mark's life", s.expiresIn("pawl:limit:test:debtor"), time.Second)
}

func TestUnlimitedLimiterKeepsTheUseOfItsPlans(t *testing.T) {
	for _, text := range []string{"fixed-window 10/day", "calendar 10/month in UTC"} {
		s := newStage(t)
		l := s.limiter(t, pawl.Unlimited())
		plan := under(l, text)
		take(plan, "k", 4)
		check.Is(t, l.PauseUntil(ctx, "k", time.Now().Add(time.Second)), nil)
		s.sleep(time.Minute)
		take(s.limiter(t, pawl.Unlimited()), "k", 1)
		check.Equal(t, text+", after a pause and another node", admitted(plan, "k", 20), 6)
		check.Is(t, l.Reset(ctx, "k"), nil)
		check.Equal(t, text+", after a reset", admitted(plan, "k", 20), 10)
	}
}

func TestRefundSkipsAPolicyThatWasNotChargedInFull(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("1000/s burst 100"))
	daily := under(l, "fixed-window 100/day")
	for key, spentFirst := range map[string]int64{"new to the key": 0, "spent already": 100} {
		if spentFirst > 0 {
			take(daily, key, spentFirst)
		}
		var tickets []*pawl.Ticket
		for _, cost := range []int64{1, 100, 100} {
			take(l, key, 1000) // It only moves the key.
			s.sleep(time.Second)
			tickets = append(tickets, decideAll(at(l, key, cost)))
		}
		s.sleep(time.Second)
		admitted(daily, key, 100)
		take(l, key, 1000)
		for _, ticket := range tickets {
			check.Is(t, ticket.Settle(ctx, 0, 0), nil)
		}
		check.Equal(t, key, admitted(daily, key, 100), 0)
	}
}

func TestPauseWithoutALimitKeepsAPlansDebt(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, pawl.Unlimited())
	check.Is(t, decideAll(at(under(l, "10/min"), "k", 1)).Settle(ctx, 0, 1000), nil)
	check.Is(t, l.PauseUntil(ctx, "k", time.Now().Add(time.Second)), nil)
	s.sleep(time.Hour)
	check.Equal(t, "admitted", admitted(under(l, "10/min"), "k", 10), 0)
}
