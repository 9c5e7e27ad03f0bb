//go:build unix

package pawlredis

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

const testKey = "pawl:limit:test:key"

func TestNewNamesWhatIsWrong(t *testing.T) {
	client, fine := redistest.Start(t).Admin, policy("1/s")
	for word, p := range map[string]pawl.Policy{
		"burst is 0":         pawl.GCRA(pawl.PerSecond(1), 0),
		"2^50":               pawl.GCRA(pawl.PerSecond(1e9), 1<<51),
		"100 years":          pawl.GCRA(pawl.PerHour(1), 1e6),
		"whole microseconds": pawl.FixedWindow(pawl.Every(time.Second / 3)),
		"segments":           pawl.SlidingWindow(pawl.Every(10*micro), 11),
		"count or a period":  pawl.GCRA(pawl.Rate{Count: 1 << 60, Per: 1 << 61}, 1),
	} {
		check.Is(t, check.Error(New(client, "", p)), pawl.ErrInvalid, word)
	}
	check.Is(t, check.Error(New(client, "", policy("1/s and warm-up 1/s over 1s"))), errors.ErrUnsupported, "warm-up")
	check.Is(t, check.Error(New(nil, "", fine)), pawl.ErrInvalid, "client")
	check.Is(t, check.Error(New((*redis.Client)(nil), "", fine)), pawl.ErrInvalid, "client")
	for word, opt := range map[string]Option{
		"nil": nil, "Timeout": Timeout(0), "FallBack": FallBack((*pawl.Limiter)(nil)), "OnError": OnError(nil), "exclude": FailClosed(),
	} {
		check.Is(t, check.Error(New(client, "", fine, FailOpen(), opt)), pawl.ErrInvalid, word)
	}
	l := open(t, client, "", fine)
	check.Is(t, l.SetPolicy(pawl.Policy{}), pawl.ErrInvalid)
	check.Equal(t, "policy", l.Policy(), fine)
}

func TestRatesAreExactAtTheEndsOfTheRange(t *testing.T) {
	s := newStage(t)
	for _, c := range []struct {
		rate         pawl.Rate
		burst        int64
		idle         time.Duration
		regained     int64
		untilTheNext time.Duration
	}{
		{pawl.PerHour(1), 5000, 4999*time.Hour - micro, 4998, micro},
		{pawl.PerSecond(1e8), 1e8, 999 * ms, 99_900_000, micro},
		{pawl.PerSecond(99_999_999), 1e8, time.Second, 99_999_999, micro},
		{pawl.PerSecond(1e10), 1e15, 24 * time.Hour, 864e12, micro},
		// The product of the count and the microseconds is far beyond 2^53.
		{pawl.Rate{Count: 10_000_019, Per: 720 * time.Hour}, 1e8, 720*time.Hour - micro, 10_000_018, micro},
		{pawl.Every(time.Second / 3), 1e7, 1e6 * time.Second, 3_000_000, 332_334 * micro},
	} {
		s.rewind()
		l := s.limiter(t, pawl.GCRA(c.rate, c.burst))
		take(l, "key", c.burst)
		s.sleep(c.idle)
		check.Equal(t, fmt.Sprint("regained at ", c.rate), take(l, "key", c.regained).Allowed, true)
		check.Equal(t, fmt.Sprint("next token at ", c.rate), take(l, "key", 1).RetryAfter, c.untilTheNext)
	}
}

func TestKeyLivesUntilItIsFreshAndThenGoes(t *testing.T) {
	s := redistest.Start(t)
	start := s.Admin.Time(ctx).Val()
	l := open(t, s.Admin, "test", policy("3/s burst 1"))
	take(l, "key", 1)
	check.Eventually(t, func() error {
		if s.Admin.Exists(ctx, testKey).Val() == 1 {
			return errors.New("the key is still there")
		}
		return nil
	})
	if lived := s.Admin.Time(ctx).Val().Sub(start); lived < time.Second/3 {
		t.Errorf("the key lived for %v, want a whole interval", lived)
	}
}

func TestEveryVerbLeavesAKeyThatExpires(t *testing.T) {
	s := redistest.Start(t)
	for _, text := range []string{"1/10s", "0/s burst 100", "sliding-window 100/h", "fixed-window 100/day and 5/h", "unlimited"} {
		l := open(t, s.Admin, text, policy(text), Prepaid())
		admitted(l, "take", 3)
		check.Is(t, l.Charge(ctx, "charge", math.MaxInt64), nil)
		check.Is(t, l.PauseUntil(ctx, "pause", time.Now().AddDate(1000, 0, 0)), nil)
		check.Is(t, l.Refund(ctx, "refund", 1), nil)
		check.Equal(t, "paused", take(l, "pause", 1).Allowed, false)
		check.Must(l.Peek(ctx, "peek"))
	}
	keys := s.Admin.Keys(ctx, "*").Val()
	check.Equal(t, "the keys are there", len(keys) >= 4*3+1, true)
	for _, key := range keys {
		if s.Admin.TTL(ctx, key).Val() == -1 {
			t.Errorf("%s does not expire", key)
		}
	}
}

func TestWindowEndsOnTimeThoughItsKeyIsAboutToExpire(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("fixed-window 2/s"))
	take(l, "key", 1)
	s.sleep(time.Second - micro)
	check.Equal(t, "at the window's end", admitted(l, "key", 3), 1)
	check.Equal(t, "expiry", s.expiresIn(testKey), micro)
	s.sleep(micro)
	check.Equal(t, "in the next window", admitted(l, "key", 3), 2)
}

func TestNodesClocksDoNotMatter(t *testing.T) {
	s, total := redistest.Start(t), 0
	for skew := range 5 {
		l := open(t, s.Admin, "test", policy("1/h burst 5"))
		l.now = func() time.Duration { return time.Duration(skew-2) * 3 * time.Hour }
		total += admitted(l, "key", 3)
	}
	check.Equal(t, "admitted", total, 5)
}

func TestServerClockThatStepsBackMintsNothing(t *testing.T) {
	for _, text := range []string{"1/s burst 5", "fixed-window 5/s", "sliding-window 5/s"} {
		s, total := newStage(t), 0
		for range 10 {
			for _, step := range []time.Duration{10 * time.Second, -10 * time.Second} {
				s.sleep(step)
				total += admitted(s.limiter(t, policy(text)), "key", 1)
			}
		}
		check.Equal(t, text, total, 5)
		l := s.limiter(t, policy(text))
		s.sleep(take(l, "key", 1).RetryAfter)
		check.Equal(t, "after RetryAfter", take(l, "key", 1).Allowed, true)
	}
}

func TestResetForgetsOnlyItsKey(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("1/h burst 2"))
	check.Is(t, errors.Join(l.Charge(ctx, "key", 9), l.PauseUntil(ctx, "key", time.Now().Add(time.Hour)), l.Charge(ctx, "other", 9)), nil)
	check.Equal(t, "before", admitted(l, "key", 1), 0)
	check.Is(t, l.Reset(ctx, "key"), nil)
	check.Equal(t, "stored", s.Admin.Exists(ctx, testKey).Val(), 0)
	check.Equal(t, "after", admitted(l, "key", 3), 2)
	check.Equal(t, "the other key", admitted(l, "other", 1), 0)
}

func TestRefusalIsRememberedForAShortTime(t *testing.T) {
	s := newStage(t)
	l, other := s.limiter(t, policy("1/s")), s.limiter(t, policy("1/s"))
	admitted(l, "key", 2)
	check.Is(t, other.Refund(ctx, "key", 1), nil)
	before := scriptRuns(s.Server)
	s.sleep(refusalLife - ms)
	check.Equal(t, "remembered", take(l, "key", 1), pawl.Decision{RetryAfter: 901 * ms, Limit: 1, ResetAfter: 901 * ms})
	check.Equal(t, "round trips", scriptRuns(s.Server), before)
	s.sleep(ms)
	check.Equal(t, "the refund is noticed", admitted(l, "key", 2), 1)
	check.Is(t, l.Refund(ctx, "key", 1), nil)
	check.Equal(t, "the node's own refund is noticed at once", admitted(l, "key", 2), 1)
}

func TestConcurrentCallsShareRoundTripsAndGetTheirOwnAnswers(t *testing.T) {
	s := redistest.Start(t)
	l := open(t, s.Admin, "test", policy("0/s burst 1000"))
	var seen [3][1000]atomic.Int32
	var wg sync.WaitGroup
	for i := range 3000 {
		wg.Go(func() { seen[i%3][take(l, fmt.Sprint(i%3), 1).Remaining].Add(1) })
	}
	wg.Wait()
	for i := range 3000 {
		check.Equal(t, "answers with one Remaining", seen[i%3][i/3].Load(), 1)
	}
	if runs := scriptRuns(s); runs >= 3000 {
		t.Errorf("the script ran %d times", runs)
	}
}

func TestAnyBytesAreANameOrAKeyOfTheirOwn(t *testing.T) {
	s := redistest.Start(t)
	huge := strings.Repeat("x", 1<<20)
	texts := []string{"", ":", "a", "a:", ":a", "A", "a%3A", "a b", "a+b", "{a}", "\x00", "\xff", "\xfe", "\r\n']]--", huge, huge + "y", keyPart(huge)}
	for _, name := range texts {
		l := open(t, s.Admin, name, policy("1/h"))
		for _, key := range texts {
			check.Equal(t, fmt.Sprintf("%.9q and %.9q", name, key), admitted(l, key, 2), 1)
		}
	}
	for _, key := range s.Admin.Keys(ctx, "*").Val() {
		if len(key) > 150 || strings.ContainsAny(key, "{} \r\n") {
			t.Errorf("the key %.200q is too long, or has a hash tag or spaces", key)
		}
	}
}

func TestClosedLimiterRefusesByName(t *testing.T) {
	l := open(t, redistest.Start(t).Admin, "test", policy("100/s"), Prepaid(), FailOpen())
	admitted(l, "key", 5)
	check.Is(t, errors.Join(l.Close(), l.Close()), nil)
	check.Is(t, check.Error(l.Decide(ctx, pawl.Request{Key: "key"})), ErrClosed)
	check.Is(t, check.Error(l.Peek(ctx, "key")), ErrClosed)
	check.Is(t, l.Reset(ctx, "key"), ErrClosed)
}
