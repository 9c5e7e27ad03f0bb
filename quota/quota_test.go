package quota_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

func policy(text string) pawl.Policy { return check.Must(pawl.ParsePolicy(text)) }

func tiers() quota.Config {
	return quota.Config{Default: "regular", Tiers: []quota.Tier{
		{Name: "VIP", Allowance: policy("100/s")},
		{Name: "regular", Allowance: policy("10/s")},
		{Name: "staff", Allowance: pawl.Unlimited()},
		{Name: "prepaid"},
	}}
}

// till is a quota in a synctest bubble.
type till struct {
	*quota.Quota
	t *testing.T
}

func bubble(t *testing.T, c quota.Config, test func(*testing.T, till)) {
	synctest.Test(t, func(t *testing.T) { test(t, till{check.Must(quota.New(c)), t}) })
}

func (q till) spend(account string, cost int64) pawl.Decision {
	return check.Must(q.Decide(q.t.Context(), pawl.Request{Key: account, Cost: cost}))
}

func (q till) move(account, tier string) { check.Is(q.t, q.Move(q.t.Context(), account, tier), nil) }

func (q till) want(account, tier string, allowance, credit int64) {
	q.t.Helper()
	check.Equal(q.t, account, check.Must(q.Balance(q.t.Context(), account)), quota.Balance{Tier: tier, Allowance: allowance, Credit: credit})
}

func TestAllowanceIsSpentBeforeCredit(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		q.want("a", "regular", 10, 0)
		check.Equal(t, "above the allowance", q.spend("a", 11), pawl.Decision{Never: true, Limit: 10, Remaining: 10})
		check.Is(t, q.TopUp(t.Context(), "a", 20, ""), nil)
		check.Equal(t, "within it", q.spend("a", 7), pawl.Decision{Allowed: true, Limit: 30, Remaining: 23, ResetAfter: 700 * time.Millisecond})
		check.Equal(t, "across both", q.spend("a", 8).Allowed, true)
		q.want("a", "regular", 0, 15)
		check.Equal(t, "beyond both", q.spend("a", 17).RetryAfter, 200*time.Millisecond)
		check.Equal(t, "negative", q.spend("a", -1).Never, true)
		time.Sleep(400 * 24 * time.Hour)
		q.want("a", "regular", 10, 15)
		q.want("b", "regular", 10, 0)
	})
}

func TestMovesNeitherMintNorLose(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		check.Is(t, q.TopUp(t.Context(), "a", 5, ""), nil)
		q.move("a", " Vip ")
		q.spend("a", 90)
		for tier, allowance := range map[string]int64{"regular": 0, "staff": math.MaxInt64, "prepaid": 0} {
			q.move("a", tier)
			q.want("a", tier, allowance, 5)
			q.move("a", "vip")
			q.want("a", "vip", 10, 5)
		}
		q.move("a", "regular")
		check.Equal(t, "credit is good while the allowance is empty", q.spend("a", 5).Allowed, true)
		check.Equal(t, "it is no worse than empty", q.spend("a", 1).RetryAfter, 100*time.Millisecond)
		q.move("b", "prepaid")
		time.Sleep(time.Hour)
		check.Equal(t, "without allowance or credit", q.spend("b", 1), pawl.Decision{Never: true})
	})
}

func TestRepeatedTopUpCountsOnce(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		check.Is(t, q.TopUp(t.Context(), "a", 5, "order 1"), nil)
		q.spend("a", 15)
		time.Sleep(29 * 24 * time.Hour)
		check.Is(t, q.TopUp(t.Context(), "a", 5, "order 1"), nil)
		check.Is(t, q.TopUp(t.Context(), "a", 6, "order 1"), pawl.ErrInvalid, "amount of 5")
		q.want("a", "regular", 10, 0)
		for i := range 2000 {
			check.Is(t, q.TopUp(t.Context(), "a", 1, strconv.Itoa(i%1000)), nil)
		}
		q.want("a", "regular", 10, 1000)
	})
}

func TestConcurrentSpendingAddsUp(t *testing.T) {
	c := tiers()
	c.Shared = policy("1/h burst 100000")
	bubble(t, c, func(t *testing.T, q till) {
		var spent atomic.Int64
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for i := range 2000 {
					check.Is(t, q.TopUp(t.Context(), "a", 2, ""), nil)
					q.move("a", []string{"vip", "regular"}[i%2])
					if q.spend("a", 3).Allowed {
						spent.Add(3)
					}
				}
			})
		}
		wg.Wait()
		q.move("a", "vip")
		left := check.Must(q.Balance(t.Context(), "a"))
		check.Equal(t, "spent and left", spent.Load()+left.Allowance+left.Credit, 100+4*2000*2)
		q.move("b", "staff")
		check.Equal(t, "the shared capacity", q.spend("b", 1).Remaining, 100_000-spent.Load()-1)
	})
}

func TestOverloadShedsRegularTrafficFirst(t *testing.T) {
	c := tiers()
	c.Shared, c.Tiers[1].Headroom = policy("1000/s burst 200"), 100
	bubble(t, c, func(t *testing.T, q till) {
		for i := range 20 {
			q.move(fmt.Sprint("vip", i), "vip")
		}
		random, start := rand.New(rand.NewPCG(1, 2)), time.Now()
		var vipAsked, vipPassed, total float64
		for time.Since(start) < time.Minute {
			time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second) / 2000))
			if random.IntN(10) < 4 {
				vipAsked++
				if q.spend(fmt.Sprint("vip", random.IntN(20)), 1).Allowed {
					vipPassed++
					total++
				}
			} else if q.spend(strconv.Itoa(random.IntN(5000)), 1).Allowed {
				total++
			}
		}
		if bound := 200 + 1000*time.Since(start).Seconds(); vipPassed < 0.99*vipAsked || total > bound || total < 0.99*bound {
			t.Errorf("%v of %v VIP requests passed, and %v in all, of a bound of %v", vipPassed, vipAsked, total, bound)
		}
	})
}

func TestRefusalByTheSharedCapacityChargesNothing(t *testing.T) {
	c := tiers()
	c.Shared, c.Tiers[1].Headroom = policy("1/s burst 12"), 4
	bubble(t, c, func(t *testing.T, q till) {
		check.Equal(t, "into the headroom at once", q.spend("a", 9), pawl.Decision{Never: true, Limit: 8, Remaining: 8})
		q.spend("a", 7)
		check.Equal(t, "into the headroom", q.spend("b", 3), pawl.Decision{RetryAfter: 2 * time.Second, Limit: 8, Remaining: 1})
		q.want("b", "regular", 10, 0)
		q.move("b", "vip")
		check.Equal(t, "a VIP", q.spend("b", 5).Allowed, true)
	})
}

func TestFullStoreStillTakesPurchases(t *testing.T) {
	c := tiers()
	c.Store = quota.Memory(1)
	bubble(t, c, func(t *testing.T, q till) {
		q.spend("stranger", 10)
		check.Equal(t, "another", q.spend("other", 1).Full, true)
		time.Sleep(time.Second)
		check.Equal(t, "once the first is fresh", q.spend("other", 1).Allowed, true)
		check.Is(t, q.TopUp(t.Context(), "buyer", 1, ""), nil)
		check.Is(t, q.Move(t.Context(), "third", "vip"), pawl.ErrFull)
	})
}

func TestBadInputChangesNothing(t *testing.T) {
	bubble(t, tiers(), func(t *testing.T, q till) {
		check.Is(t, q.TopUp(t.Context(), "a", 1<<53-2, ""), nil)
		for amount, word := range map[int64]string{0: "is 0", -5: "is -5", math.MaxInt64: "2^53", 2: "above 2^53"} {
			check.Is(t, q.TopUp(t.Context(), "a", amount, ""), pawl.ErrInvalid, word)
		}
		check.Is(t, q.TopUp(t.Context(), "a", 1, strings.Repeat("x", 129)), pawl.ErrInvalid, "129 bytes")
		check.Is(t, q.Move(t.Context(), "a", "gold"), quota.ErrUnknownTier, "gold", "vip")
		q.want("a", "regular", 10, 1<<53-2)
	})
	for word, spoil := range map[string]func(*quota.Config){
		"0 tiers":       func(c *quota.Config) { c.Tiers = nil },
		"Default":       func(c *quota.Config) { c.Default = "" },
		"no other tier": func(c *quota.Config) { c.Tiers[1].Name = "vip " },
		"burst is 0":    func(c *quota.Config) { c.Tiers[0].Allowance = pawl.GCRA(pawl.PerSecond(1), 0) },
		"means nothing": func(c *quota.Config) { c.Tiers[1].Headroom = 1 },
		"burst of 5":    func(c *quota.Config) { c.Shared, c.Tiers[1].Headroom = policy("5/s"), 5 },
		"maxAccounts":   func(c *quota.Config) { c.Store = quota.Memory(0) },
	} {
		c := tiers()
		spoil(&c)
		check.Is(t, check.Error(quota.New(c)), pawl.ErrInvalid, word)
	}
	c := tiers()
	c.Shared = policy("sliding-window 5/s")
	check.Is(t, check.Error(quota.New(c)), errors.ErrUnsupported, "Shared")
}

func TestMoveThroughASlowTierMintsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		q := check.Must(quota.New(quota.Config{Default: "pro", Tiers: []quota.Tier{
			{Name: "pro", Allowance: pawl.FixedWindow(pawl.Rate{Count: 10_000_000, Per: 30 * day})},
			{Name: "free", Allowance: pawl.GCRA(pawl.Rate{Count: 10, Per: day}, 10)},
			{Name: "trial", Allowance: pawl.FixedWindow(pawl.Rate{Count: 1, Per: day})},
		}}))
		check.Must(q.Decide(t.Context(), pawl.Request{Key: "a", Cost: 9_999_000}))
		for _, tier := range []string{"free", "trial", "free", "pro"} {
			check.Is(t, q.Move(t.Context(), "a", tier), nil)
		}
		check.Equal(t, "allowance", check.Must(q.Balance(t.Context(), "a")).Allowance, 1000)
	})
}
