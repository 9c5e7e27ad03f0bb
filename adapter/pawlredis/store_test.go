//go:build unix

package pawlredis

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

const (
	accountKey = "pawl:account:test:key"
	day        = 24 * time.Hour
)

func twoTiers() quota.Config {
	return quota.Config{Default: "regular", Tiers: []quota.Tier{
		{Name: "vip", Allowance: policy("100/h")}, {Name: "regular", Allowance: policy("10/h")},
	}}
}

func balance(q *quota.Quota, account string) quota.Balance {
	return check.Must(q.Balance(ctx, account))
}

func TestAccountExpiresOnlyIfItHasNothingToLose(t *testing.T) {
	s := newStage(t)
	q := s.quota(twoTiers())
	persists := func() bool { return s.Admin.TTL(ctx, accountKey).Val() == -1 }
	take(q, "key", 5)
	check.Equal(t, "with use", s.expiresIn(accountKey), 30*time.Minute)
	check.Is(t, q.TopUp(ctx, "key", 3, "order"), nil)
	take(q, "key", 7)
	check.Equal(t, "with credit", persists(), true)
	take(q, "key", 1)
	check.Equal(t, "with a receipt", s.expiresIn(accountKey), 30*day)
	check.Is(t, q.Move(ctx, "key", "VIP "), nil)
	check.Equal(t, "with a tier", persists(), true)
	check.Is(t, q.Move(ctx, "key", "regular"), nil)
	check.Equal(t, "moved to the default", persists(), true)
}

func TestRefundGivesBackTheCreditThatWasSpent(t *testing.T) {
	s := newStage(t)
	q := s.quota(twoTiers())
	refunded := func(n int64) string {
		check.Is(t, q.Refund(ctx, "key", n), nil)
		return fmt.Sprint(balance(q, "key"))
	}
	check.Is(t, q.TopUp(ctx, "key", 1000, ""), nil)
	take(q, "key", 1010)
	check.Equal(t, "the account outlasts its credit", s.expiresIn(accountKey), day)
	check.Equal(t, "credit comes first", refunded(600), "{regular 0 600}")
	check.Equal(t, "no more than was spent", refunded(5000), "{regular 10 1000}")

	ticket := decideAll(at(q, "key", 110))
	check.Equal(t, "a ticket's credit", refunded(70), "{regular 0 970}")
	check.Is(t, ticket.Settle(ctx, 0, 10), nil)
	check.Equal(t, "comes back once", refunded(0), "{regular 0 1000}")

	take(q, "key", 100)
	s.sleep(day - micro)
	check.Equal(t, "within a day", refunded(40), "{regular 10 940}")
	s.sleep(micro)
	check.Equal(t, "after a day", refunded(40), "{regular 10 940}")
}

func TestTicketRefundsTheAllowanceThatItWasChargedTo(t *testing.T) {
	config := twoTiers()
	q := newStage(t).quota(config)
	check.Is(t, q.Move(ctx, "key", "vip"), nil)
	ticket := decideAll(at(q, "key", 60))
	check.Is(t, q.Move(ctx, "key", "regular"), nil)
	check.Is(t, q.SetTiers(config.Tiers[1], quota.Tier{Name: "new", Allowance: policy("5/h")}, config.Tiers[0]), nil)
	check.Is(t, ticket.Settle(ctx, 0, 20), nil)
	check.Equal(t, "the present tier", balance(q, "key").Allowance, 0)
	check.Is(t, q.Move(ctx, "key", "vip"), nil)
	check.Equal(t, "the ticket's", balance(q, "key").Allowance, 80)
}

func TestAccountStaysInItsTierWhenTheDefaultChanges(t *testing.T) {
	s, config := newStage(t), twoTiers()
	before := s.quota(config)
	check.Is(t, before.Move(ctx, "moved", "regular"), nil)
	take(before, "unmoved", 1)
	config.Default = "vip"
	after := s.quota(config)
	check.Same(t, "tiers", []string{balance(after, "moved").Tier, balance(after, "unmoved").Tier}, "regular", "vip")
}

func TestAccountRemembersItsLastThousandTopUps(t *testing.T) {
	q := newStage(t).quota(twoTiers())
	for i := range 1001 {
		check.Is(t, q.TopUp(ctx, "key", 1, fmt.Sprint(i)), nil)
	}
	check.Is(t, errors.Join(q.TopUp(ctx, "key", 1, "1"), q.TopUp(ctx, "key", 1, "0")), nil)
	check.Equal(t, "credit", balance(q, "key").Credit, 1002)
}

func TestNodeThatLacksATierKeepsItsName(t *testing.T) {
	s, config := newStage(t), twoTiers()
	newer := s.quota(config)
	config.Tiers = config.Tiers[1:]
	older := s.quota(config)
	check.Is(t, newer.Move(ctx, "key", "vip"), nil)
	check.Equal(t, "admitted as the default", admitted(older, "key", 20), 10)
	check.Equal(t, "balance", balance(newer, "key"), quota.Balance{Tier: "vip", Allowance: 90})
}

func TestStoreNamesWhatIsWrong(t *testing.T) {
	client, config := redistest.Start(t).Admin, twoTiers()
	config.Store = Store(client, "test", Prepaid())
	check.Is(t, check.Error(quota.New(config)), errors.ErrUnsupported, "Prepaid")
	ring := redis.NewRing(&redis.RingOptions{})
	config.Store = Store(ring, "test")
	check.Is(t, errors.Join(check.Error(quota.New(config)), ring.Close()), errors.ErrUnsupported, "ring")
	config.Store, config.Tiers[0].Allowance = Store(client, "test"), pawl.GCRA(pawl.PerHour(1), 1e6)
	check.Is(t, check.Error(quota.New(config)), pawl.ErrInvalid, "vip", "100 years")
}

func TestNodesOnAClusterConserveCreditAndSharedCapacity(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	const accounts, capacity = 20, 10_000
	var passed atomic.Int64
	var wg sync.WaitGroup
	var q *quota.Quota
	for range 4 {
		node := check.Must(quota.New(quota.Config{
			Tiers: []quota.Tier{{Name: "a", Allowance: policy("0/s burst 5")}}, Shared: pawl.GCRA(pawl.PerSecond(0), capacity),
			Store: Store(cluster.Client(), "test", Timeout(20*time.Second)),
		}))
		for account := range accounts {
			wg.Go(func() {
				check.Is(t, node.TopUp(ctx, fmt.Sprint(account), 20, "the same order"), nil)
				passed.Add(int64(admitted(node, fmt.Sprint(account), 15)))
			})
		}
		q = node
	}
	wg.Wait()
	check.Equal(t, "admitted", passed.Load(), accounts*25)
	check.Is(t, q.TopUp(ctx, "rich", capacity, ""), nil)
	check.Equal(t, "shared capacity left", take(q, "rich", 1).Remaining, capacity-accounts*25-1)
	for _, master := range cluster.Masters {
		check.Equal(t, "a master has accounts", master.Admin.DBSize(ctx).Val() > 1, true)
	}
}

func TestAccountIsNotStarvedWhileNodesDisagree(t *testing.T) {
	s := newStage(t)
	var nodes []*quota.Quota
	for _, text := range []string{"10/s burst 10", "fixed-window 20/2s"} {
		nodes = append(nodes, s.quota(quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: policy(text)}}}))
	}
	passed, random := [2]int{}, rand.New(rand.NewPCG(1, 2))
	for range 500 {
		s.sleep(20 * ms)
		node := random.IntN(2)
		passed[node] += admitted(nodes[node], "key", 1)
	}
	if passed[0]+passed[1] < 90 || passed[0] > 110 || passed[1] > 120 {
		t.Errorf("%d passed in 10 s, at 10 a second", passed)
	}
}
