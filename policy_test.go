package pawl_test

import (
	"math"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestLimitIsTheGreatestCostThatPasses(t *testing.T) {
	rate := pawl.PerMinute(30)
	for policy, want := range map[pawl.Policy]int64{
		pawl.GCRA(rate, 7):                                    7,
		pawl.GCRA(pawl.PerSecond(0), 7):                       7,
		pawl.TokenBucket(rate, 8):                             8,
		pawl.IntervalBucket(rate, 90):                         90,
		pawl.LeakyBucket(rate, 50):                            1,
		pawl.FixedWindow(rate):                                30,
		pawl.SlidingWindow(rate, 4):                           30,
		pawl.WarmUp(rate, time.Minute):                        1,
		pawl.All(pawl.FixedWindow(rate), pawl.GCRA(rate, 12)): 12,
	} {
		check.Is(t, policy.Validate(), nil)
		check.Equal(t, "the limit of "+policy.String(), policy.Limit(), want)
		l := check.Must(pawl.New(policy))
		check.Equal(t, "one more can never pass", l.Take(want+1).Never, true)
		check.Equal(t, "the limit passes", l.Take(want).Allowed, true)
	}
	check.Equal(t, "the limit of Unlimited", pawl.Unlimited().Limit(), math.MaxInt64)
}

func TestValidateGivesTheErrorOfNew(t *testing.T) {
	for policy, cause := range map[pawl.Policy]string{
		{}:                                       "zero",
		pawl.GCRA(pawl.PerSecond(1), 0):          "burst is 0",
		pawl.GCRA(pawl.PerSecond(-1), 1):         "-1",
		pawl.LeakyBucket(pawl.PerSecond(1), -1):  "queue is -1",
		pawl.SlidingWindow(pawl.PerSecond(1), 0): "segments",
		pawl.All(pawl.FixedWindow(pawl.PerSecond(1)), pawl.GCRA(pawl.PerSecond(1), 0)): "burst is 0",
	} {
		check.Is(t, policy.Validate(), pawl.ErrInvalid, cause, check.Error(pawl.New(policy)).Error())
		check.Equal(t, "the limit of an invalid policy", policy.Limit(), 0)
	}
}
