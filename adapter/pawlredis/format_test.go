//go:build unix

package pawlredis

import (
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// load stores a fixture, each line of which is a key, the field of a hash or "-", and a value in hexadecimal.
func load(s *stage, path string) {
	for line := range strings.Lines(string(check.Must(os.ReadFile(path)))) {
		switch f := strings.Fields(line); {
		case f[0] == "#":
		case f[1] == "-":
			s.Do("set", f[0], check.Must(hex.DecodeString(f[2])))
		default:
			s.Do("hset", f[0], f[1], check.Must(hex.DecodeString(f[2])))
		}
	}
}

// Neither the fixture nor what this test expects may change: every release must read what the first one wrote.
func TestFormat1IsRead(t *testing.T) {
	s := newStage(t)
	load(s, "testdata/format1.txt")
	s.sleep(2 * time.Second)
	for _, c := range []struct {
		key, policy         string
		remaining           int64
		retryAfter, resetIn time.Duration
	}{
		{"smooth: {é}", "1/10s burst 5", 1, 0, 38 * time.Second},
		{strings.Repeat("long", 50), "fixed-window 10/min", 3, 0, 58 * time.Second},
		{"debt", "1/10s burst 5", 0, 38 * time.Second, 78 * time.Second},
		{"paused", "1/10s burst 5", 0, 28 * time.Second, 28 * time.Second},
		{"sliding", "sliding-window 5/min segments 6", 0, 68 * time.Second, 68 * time.Second},
		{"booked", "1/10s burst 1 and fixed-window 10/min", 0, 18 * time.Second, 58 * time.Second},
		{"prepaid", "1/10s burst 100", 94, 0, 58 * time.Second},
	} {
		d := check.Must(s.limiter(t, policy(c.policy)).Peek(ctx, c.key))
		check.Equal(t, c.key, d, pawl.Decision{
			Allowed: c.retryAfter == 0, Limit: d.Limit, Remaining: c.remaining, RetryAfter: c.retryAfter, ResetAfter: c.resetIn,
		})
	}
	l := s.limiter(t, policy("1/10s burst 100"))
	check.Equal(t, "after a block came back", l.do(l.prefix+"prepaid", op{verb: verbPeek, returned: 77, unspent: 3}).Remaining, 97)

	q := s.quota(quota.Config{Default: "regular", Shared: policy("1/10s burst 50"), Tiers: []quota.Tier{
		{Name: "vip", Allowance: policy("100/h")}, {Name: "regular", Allowance: policy("10/h")},
	}})
	check.Is(t, q.TopUp(ctx, "ann", 500, "order-1"), nil)
	check.Equal(t, "account", balance(q, "ann"), quota.Balance{Tier: "vip", Allowance: 70, Credit: 500})
	check.Equal(t, "shared capacity", take(q, "ann", 1).Remaining, 19)
}

// Like the first, this fixture and what is expected of it may not change.
func TestFormat2IsRead(t *testing.T) {
	s := newStage(t)
	load(s, "testdata/format2.txt")
	s.sleep(2 * time.Second)
	monthly, bucket := s.limiter(t, policy("calendar 10/month in Europe/Berlin")), s.limiter(t, policy("1/10s burst 10"))
	check.Equal(t, "a calendar window", left(monthly, "calendar"), 7)
	check.Equal(t, "a key in a group", left(s.limiter(t, policy("1/10s burst 5"), GroupBy(organisation)), "acme/bob"), 3)
	check.Equal(t, "a key with a refund", left(bucket, "refunded"), 8)
	check.Equal(t, "a key under its plan", left(s.limiter(t, policy("fixed-window 100/min")), "moved"), 93)
	check.Equal(t, "and under its former one", left(bucket, "moved"), 3)

	q := s.quota(quota.Config{Tiers: []quota.Tier{{Name: "regular", Allowance: policy("calendar 10/day in UTC")}}})
	check.Equal(t, "an account with a reset and a refund", balance(q, "ann"), quota.Balance{Tier: "regular", Allowance: 6})
	s.sleep(48 * time.Hour)
	check.Equal(t, "an account that has repaid a debt", balance(q, "bob"), quota.Balance{Tier: "regular", Allowance: 5})
}

// The waits are those that the release which wrote the fixture gave. It had spent 60,000 under the large policy, and
// then named the small one. For the key "restored", it had then named the large one again.
func TestDebtThatAChangeLeftInFormat2IsNoWorse(t *testing.T) {
	s := newStage(t)
	load(s, "testdata/format2-debts.txt")
	large, small := s.limiter(t, policy("100000/day")), s.limiter(t, policy("1000/day"))
	q := s.quota(quota.Config{Tiers: []quota.Tier{{Name: "free", Allowance: policy("1000/day")}}})
	wait := func(key string) time.Duration { return check.Must(small.Peek(ctx, key)).RetryAfter }
	const lockout = 59*day + 86400*ms
	check.Equal(t, "a key's wait", wait("downgraded"), lockout)
	check.Equal(t, "an account's", take(q, "downgraded", 1).RetryAfter, lockout)
	check.Equal(t, "the former policy", left(large, "downgraded"), 40000)
	check.Equal(t, "a debt that was to be forgotten in a day", wait("restored"), day)

	s.sleep(18 * time.Hour)
	check.Equal(t, "once the latest policy is fresh", take(large, "restored", 1).Remaining, 99999)
	s.sleep(30 * time.Hour)
	check.Equal(t, "that debt is forgotten", left(small, "restored"), 1000)
	check.Equal(t, "the other is being repaid", wait("downgraded"), lockout-2*day)
	check.Equal(t, "what it leaves the former policy", left(large, "downgraded"), 42000)
}

// Version 2 forgot a policy's debt a day after the key had left that policy.
func TestDebtThatAChangeLeftInFormat2EndsWithADetour(t *testing.T) {
	s := newStage(t)
	load(s, "testdata/format2-debts.txt")
	large, small := s.limiter(t, policy("100000/day")), s.limiter(t, policy("1000/day"))
	check.Is(t, errors.Join(small.Charge(ctx, "charged", 60_000), small.PauseUntil(ctx, "downgraded", time.Time{})), nil)
	take(large, "downgraded", 1)
	take(large, "charged", 1)
	s.sleep(day)
	check.Equal(t, "left after the old debt", left(small, "downgraded"), 1000)
	check.Equal(t, "the wait after a new one", take(small, "charged", 1).RetryAfter, 58*day+86400*ms)
}

func TestStateThatFormat2SetAsideUnderNoLimitIsRead(t *testing.T) {
	s := newStage(t)
	load(s, "testdata/format2-debts.txt")
	s.sleep(time.Hour)
	check.Equal(t, "the rest of a debt of 1,000", take(s.limiter(t, policy("10/min")), "aside", 10).RetryAfter, 40*time.Minute)
}

// Like the first two, this fixture and what is expected of it may not change.
func TestFormat3IsRead(t *testing.T) {
	s := newStage(t)
	load(s, "testdata/format3.txt")
	s.sleep(2 * time.Second)
	peek := func(text, key string) pawl.Decision { return check.Must(s.limiter(t, policy(text)).Peek(ctx, key)) }
	check.Equal(t, "the oldest state", peek("10/s burst 100", "moved").Remaining, 59)
	check.Equal(t, "the latest", peek("fixed-window 200/h", "moved").Remaining, 139)
	check.Equal(t, "one that lasts as long once named", peek("1/h burst 5", "moved").ResetAfter, time.Hour-2*time.Second)
	check.Equal(t, "a latest one that ends before it is fresh", peek("1/h burst 5", "downgraded").RetryAfter, 4*time.Second)
	check.Equal(t, "a state with a refund", peek("10/s burst 100", "downgraded").Remaining, 80)

	q := s.quota(quota.Config{Default: "trial", Tiers: []quota.Tier{
		{Name: "trial", Allowance: policy("10/s burst 100")}, {Name: "free", Allowance: policy("1/h burst 5")},
	}})
	check.Equal(t, "an account's latest state", take(q, "ann", 205).RetryAfter, 8*time.Second)
	check.Is(t, q.Refund(ctx, "ann", 302), nil)
	check.Equal(t, "its spent credit", balance(q, "ann"), quota.Balance{Tier: "free", Allowance: 2, Credit: 500})
	check.Is(t, q.Move(ctx, "ann", "trial"), nil)
	check.Equal(t, "its other state", balance(q, "ann").Allowance, 20)
}
