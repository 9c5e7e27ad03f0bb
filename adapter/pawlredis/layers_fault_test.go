//go:build unix

package pawlredis

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func TestRefusedUserDoesNotUseUpASpentOrganisationsTurns(t *testing.T) {
	s := newStage(t)
	orgs, users := s.limiter(t, policy("50/s burst 1")), s.limiter(t, policy("0/s burst 100"))
	take(users, "pest", 100)
	for round := range int64(20) {
		colleague := []pawl.Check{at(users, "colleague", 1), at(orgs, "acme", 1)}
		check.Equal(t, "a colleague, twice", fmt.Sprint(decideAll(colleague...).Allowed, decideAll(colleague...).Allowed), "true false")
		s.sleep(20 * ms)
		for i := range int64(5) { // Each cost is new, so that no refusal comes from memory.
			check.Equal(t, "the refuser of the pest", decideAll(at(users, "pest", 1+5*round+i), at(orgs, "acme", 1)).Refuser, 0)
		}
	}
}

func TestRequestsOfOneRunSeeEachOthersChanges(t *testing.T) {
	client, _ := redistest.Start(t).Distant(10 * ms)
	l := open(t, client, "test", policy("sliding-window 150/day"))
	bucket := under(l, "1/day burst 150")
	tickets := make([]*pawl.Ticket, 200)
	atOnce(len(tickets), func(i int) {
		tickets[i] = decideAll(at(l, strconv.Itoa(i), 1), at([]pawl.Gate{l, bucket}[i%2], "org", 1))
	})
	passed := 0
	for _, ticket := range tickets {
		if ticket.Allowed {
			passed++
		}
	}
	check.Equal(t, "passed", passed, 150)
}

func TestEveryStepFailsOpenWhenTheServerIsSilent(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	client, opts := s.Client(&redis.Options{}), []Option{FailOpen(), OnError(func(error) {}), Timeout(20 * time.Second)}
	l := open(t, client, "test", policy("100/s"), opts...)
	q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy("100/s")}}, Store: Store(client, "test", opts...)}))
	decideAll(at(l, "k", 1), at(q, "k", 1))
	s.Freeze()
	defer s.Thaw()
	ctx, cancel := context.WithTimeout(ctx, 1500*ms)
	defer cancel()
	ticket := check.Must(pawl.DecideAll(ctx, at(l, "k", 1), at(q, "k", 1)))
	check.Equal(t, "admitted, and unchecked", ticket.Allowed && ticket.Degraded, true)
}

func TestLayersJoinAgainSoonAfterAnOutage(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	l := open(t, s.Client(&redis.Options{MaxRetries: -1}), "test", policy("100/s"))
	s.Kill()
	check.Equal(t, "joined while the server is down", l.Joins(ctx, at(l, "a", 1), at(l, "b", 1)), false)
	s.Run()
	for began := time.Now(); !l.Joins(ctx, at(l, "a", 1), at(l, "b", 1)); time.Sleep(10 * ms) {
		if time.Since(began) > 20*time.Second {
			t.Fatal("the keys are still apart")
		}
	}
}

func TestStoreChargesItsFallBackInAnOutage(t *testing.T) {
	s := redistest.Start(t)
	fallBack := check.Must(pawl.New(policy("0/s burst 10")))
	store := Store(s.Client(&redis.Options{MaxRetries: -1}), "test", FallBack(fallBack), OnError(func(error) {}))
	q := check.Must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy("100/s")}}, Store: store}))
	s.Kill()
	check.Is(t, q.Charge(ctx, "k", 7), nil)
	check.Is(t, q.Refund(ctx, "k", 2), nil)
	check.Equal(t, "left to the fallback", fallBack.Peek().Remaining, 5)
}
