package pawl_test

import (
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestFrequentChangesOfPolicyKeepNoIdleKey(t *testing.T) {
	for _, text := range []string{"N/s", "fixed-window N/s", "N/s and 6000/min", "warm-up N/s over 1s", "sliding-window N/s"} {
		synctest.Test(t, func(t *testing.T) {
			with := func(count string) pawl.Policy {
				return check.Must(pawl.ParsePolicy(strings.Replace(text, "N", count, 1)))
			}
			k := check.Must(pawl.NewKeyed[int](with("100")))
			for i := range 1000 {
				k.Allow(i)
			}
			for _, count := range strings.Fields(strings.Repeat("101 102 ", 6)) {
				time.Sleep(5 * time.Second)
				check.Is(t, k.SetPolicy(with(count)), nil)
			}
			check.Equal(t, text, k.Len(), 0)
		})
	}
}

func changeBehindPause[K comparable](t *testing.T, key K) {
	for _, c := range []struct {
		from, to int64
		retry    time.Duration
	}{{1000, 10, 500 * time.Millisecond}, {10, 1000, 5 * time.Millisecond}} {
		synctest.Test(t, func(t *testing.T) {
			k := check.Must(pawl.NewKeyed[K](pawl.GCRA(pawl.PerSecond(c.from), 5)))
			k.PauseUntil(key, time.Now().Add(time.Minute))
			k.Reserve(key, 5, time.Hour)
			check.Is(t, k.SetPolicy(pawl.GCRA(pawl.PerSecond(c.to), 5)), nil)
			time.Sleep(time.Minute)
			check.Equal(t, "wait behind the booked permits", k.Take(key, 5).RetryAfter, c.retry)
		})
	}
}

func TestChangeOfPolicyDoesNotPriceAPauseAsUse(t *testing.T) {
	for _, length := range []int{1, 40, 400} {
		changeBehindPause(t, strings.Repeat("k", length))
	}
	changeBehindPause(t, 7)
	changeBehindPause(t, netip.IPv6Loopback())
}

func TestRefundedBookingDoesNotOutliveAChangeOfPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("1/h and 100/h burst 50")
		l.Allow()
		l.Reserve(1, 2*time.Hour)
		l.Refund(1000)
		check.Is(t, l.SetPolicy(check.Must(pawl.ParsePolicy("2/h burst 1 and 100/h burst 50"))), nil)
		check.Equal(t, "allowed", l.Allow(), true)
	})
}

func TestChangeOfPolicyRefusesNoUnusedTokenAtAnOldTime(t *testing.T) {
	for _, text := range []string{"N/s", "fixed-window N/s", "N/s and 6000/min", "warm-up N/s over 1s", "sliding-window N/s"} {
		synctest.Test(t, func(t *testing.T) {
			before, after := limiter(strings.Replace(text, "N", "10", 1)), limiter(strings.Replace(text, "N", "20", 1)).Policy()
			k := check.Must(pawl.NewKeyed[int](before.Policy()))
			time.Sleep(time.Minute)
			k.Allow(-1)
			time.Sleep(5 * time.Second) // That key is as good as new, and not yet forgotten.
			check.Is(t, k.SetPolicy(after), nil)
			check.Is(t, before.SetPolicy(after), nil)
			earlier := time.Now().Add(-time.Second)
			check.Equal(t, text+", a limiter", before.TakeAt(earlier, 1).Allowed, true)
			for key := range 1000 {
				if d := k.TakeAt(key, earlier, 1); !d.Allowed {
					t.Fatalf("%s: a new key got %+v", text, d)
				}
			}
		})
	}
}
