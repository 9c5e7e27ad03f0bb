package pawl_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/shard"
)

var fourShards = pawl.ShardedBy(shard.Plan{Shards: 4, Stride: 64})

func TestShardedAdmitsExactlyTheBurst(t *testing.T) {
	for _, burst := range []int64{1, 8, 63, 64, 100, 1000, 20_000} {
		for _, goroutines := range []int{1, 8} {
			synctest.Test(t, func(t *testing.T) {
				l := check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(burst), burst), fourShards))
				if limit := l.Peek().Limit; limit > burst || limit < burst-burst/16 {
					t.Errorf("burst %d has the limit %d", burst, limit)
				}
				// What a contended caller misses is in a lease, and still there for a quiet one.
				drain := func() int64 { return admitted(goroutines, int(burst), l.Allow) + admitted(1, int(burst), l.Allow) }
				check.Equal(t, "at first", drain(), burst)
				time.Sleep(time.Hour)
				if got := drain(); got > burst || got < burst-burst/16 {
					t.Errorf("burst %d admitted %d after idling", burst, got)
				}
			})
		}
	}
}

func TestShardedKeepsTheBoundOverEverySpan(t *testing.T) {
	for _, text := range []string{"1000/s burst 512", "interval-bucket 100/100ms capacity 512"} {
		synctest.Test(t, func(t *testing.T) {
			l, random := limiter(text, fourShards), rand.New(rand.NewPCG(1, 2))
			exact := limiter(text)
			for range 2000 {
				time.Sleep(time.Duration(random.ExpFloat64() * float64(60*ms)))
				if got := admitted(3, random.IntN(50), l.Allow); !exact.Take(got).Allowed {
					t.Fatalf("%s: admitted %d, which one exact bucket refuses", text, got)
				}
			}
		})
	}
}

func TestShardedStopsSpendingInDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("1000/s", fourShards)
		l.Charge(990)
		check.Equal(t, "admitted after the charge", admitted(1, 100, l.Allow), 10)
		l = limiter("1000/s", fourShards)
		l.PauseUntil(time.Now().Add(time.Second))
		check.Equal(t, "Allow in a pause", l.Allow(), false)
		time.Sleep(time.Second)
		check.Equal(t, "Allow after it", l.Allow(), true)
	})
}

func TestShardedRefusesWhatItDoesNotOffer(t *testing.T) {
	check.Is(t, check.Error(pawl.New(pawl.SlidingWindow(pawl.PerSecond(100), 4), pawl.Sharded())), errors.ErrUnsupported, "Sharded")
	check.Is(t, check.Error(pawl.New(pawl.Unlimited(), pawl.ShardedBy(shard.Plan{}))), pawl.ErrInvalid, "shards is 0")
}

func TestEmptyStripesAreNoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("10000/s", fourShards)
		admitted(1, 10_000, l.Allow)
		time.Sleep(time.Hour)
		check.Is(t, l.SetPolicy(pawl.GCRA(pawl.PerSecond(1), 10)), nil)
		check.Equal(t, "retry", l.Peek().RetryAfter, time.Second)
	})
}

func TestShardedIntervalBucketKeepsItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter("interval-bucket 1024/s", fourShards)
		for range 3 {
			check.Equal(t, "admitted in a step", admitted(1, 2000, l.Allow), 1024)
			time.Sleep(time.Second)
		}
	})
}

func TestShardedDecisionsDescribeTheCentre(t *testing.T) {
	for _, text := range []string{"4096/s", "interval-bucket 100/100ms capacity 4096"} {
		synctest.Test(t, func(t *testing.T) {
			l, admissions := limiter(text, fourShards), 0
			take := deciding(l)
			time.Sleep(time.Hour)
			for d := take(1); d.Allowed; d = take(1) {
				admissions++
				if centre := l.Peek(); d.Limit != centre.Limit || d.Remaining != centre.Remaining || d.ResetAfter != centre.ResetAfter {
					t.Fatalf("%s: admission %d is %+v, and the centre %+v", text, admissions, d, centre)
				}
			}
			check.Equal(t, text+": admitted", admissions, 4096)
			refusal := take(1)
			time.Sleep(refusal.RetryAfter - 1)
			check.Equal(t, text+": just before RetryAfter", take(1).Allowed, false)
			time.Sleep(time.Nanosecond)
			check.Equal(t, text+": at RetryAfter", take(1).Allowed, true)
		})
	}
}

func TestShardedRemainingCanAlwaysBeTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, random := limiter("4096/s", fourShards), rand.New(rand.NewPCG(1, 2))
		for range 2000 {
			time.Sleep(time.Duration(random.IntN(2)) * time.Duration(random.ExpFloat64()*float64(10*ms)))
			if d := l.Take(1); random.IntN(50) == 0 && !l.Take(d.Remaining).Allowed {
				t.Fatalf("what remained after %+v was refused", d)
			}
		}
	})
}
