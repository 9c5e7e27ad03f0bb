package pawl_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestJointChargesAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := limiter("2/s")
		time.Sleep(123 * ms) // The parts have different epochs.
		tokens := limiter("sliding-window 100/s segments 1")
		j := check.Must(pawl.Join(pawl.Part{Gate: tokens}, pawl.Part{Gate: requests, Cost: 1}))
		decide := func(cost int64) pawl.Decision { return check.Must(j.Decide(t.Context(), pawl.Request{Cost: cost})) }

		check.Equal(t, "first", decide(70), pawl.Decision{Allowed: true, Limit: 100, Remaining: 30, ResetAfter: 1877 * ms})
		check.Equal(t, "too many tokens", decide(40).RetryAfter, 1877*ms)
		check.Equal(t, "impossible", decide(101).Never, true)
		check.Equal(t, "requests left", requests.Peek().Remaining, 1)
		check.Equal(t, "second", decide(10).Allowed, true)
		check.Equal(t, "too many requests", decide(10).RetryAfter, 500*ms)
		check.Equal(t, "tokens left", tokens.Peek().Remaining, 20)
	})
}

func TestJointBooksOneInstantAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast, slow := limiter("10/s burst 1"), limiter("1/s")
		j := check.Must(pawl.Join(pawl.Part{Gate: fast, Exclusive: true}, pawl.Part{Gate: slow}))
		slow.Allow()
		r := j.Reserve(pawl.Request{MaxWait: time.Hour})
		check.Equal(t, "delay", r.Delay, time.Second)
		check.Equal(t, "the fast part is charged when the permit acts", fast.Peek().RetryAfter, 1100*ms)
		r.Cancel()
		check.Same(t, "waits after Cancel", []time.Duration{fast.Peek().RetryAfter, slow.Peek().RetryAfter}, 0, time.Second)
	})
}

func TestSettleCorrectsAnEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, tokens := limiter("10/s"), limiter("1000/s")
		j := check.Must(pawl.Join(pawl.Part{Gate: requests, Cost: 1}, pawl.Part{Gate: tokens}))
		r := pawl.Check{Gate: j, Cost: 500}
		ticket := check.Must(pawl.WaitAll(t.Context(), r))
		check.Is(t, ticket.Settle(t.Context(), 0, 100), nil)
		check.Equal(t, "tokens after an overestimate", tokens.Peek().Remaining, 900)
		ticket = check.Must(pawl.WaitAll(t.Context(), r))
		check.Is(t, ticket.Settle(t.Context(), 0, -1), pawl.ErrInvalid, "-1")
		check.Is(t, ticket.Settle(t.Context(), 0, 1899), nil)
		check.Equal(t, "debt after an underestimate", tokens.Peek().RetryAfter, time.Second)
		check.Equal(t, "requests", requests.Peek().Remaining, 8)
	})
}

func TestJointsAndDirectCallsShareLimiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := limiter("1/h burst 3000"), limiter("1/h burst 100000")
		forward := check.Must(pawl.Join(pawl.Part{Gate: a}, pawl.Part{Gate: b}))
		backward := check.Must(pawl.Join(pawl.Part{Gate: b}, pawl.Part{Gate: a}))
		var calls atomic.Int64
		got := admitted(6, 2000, func() bool {
			switch n := calls.Add(1); n % 4 {
			case 0:
				return forward.Reserve(pawl.Request{}).Allowed
			case 1:
				return backward.Reserve(pawl.Request{}).Allowed
			case 2:
				check.Is(t, b.SetPolicy(pawl.GCRA(pawl.PerHour(1+n/4%2), 100_000)), nil)
			default:
				check.Equal(t, "a direct call on a part with tokens", b.Allow(), true)
			}
			return false
		})
		check.Equal(t, "admitted by joints", got, 3000)
		check.Equal(t, "left in the wide part", b.Peek().Remaining, 100_000-3000-3000)
	})
}

func TestJoinRefusesBadParts(t *testing.T) {
	l := limiter("1/s")
	check.Is(t, check.Error(pawl.Join()), pawl.ErrInvalid, "0 parts")
	check.Is(t, check.Error(pawl.Join(pawl.Part{})), pawl.ErrInvalid, "nil")
	check.Is(t, check.Error(pawl.Join(pawl.Part{Gate: l, Cost: -1})), pawl.ErrInvalid, "cost -1")
	check.Is(t, check.Error(pawl.Join(pawl.Part{Gate: l}, pawl.Part{Gate: l})), pawl.ErrInvalid, "repeats")
	var many []pawl.Part
	for range 65 {
		many = append(many, pawl.Part{Gate: limiter("1/s")})
	}
	check.Is(t, check.Error(pawl.Join(many...)), pawl.ErrInvalid, "at most 64")
}

func TestThrottledUserDoesNotStopASharedPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		global, start := limiter("1000/s"), time.Now()
		j := check.Must(pawl.Join(pawl.Part{Gate: global}, pawl.Part{Gate: limiter("1/min")}))
		j.Reserve(pawl.Request{})
		check.Equal(t, "retry", j.Reserve(pawl.Request{MaxWait: time.Hour}).RetryAfter, time.Minute-2*ms)
		time.AfterFunc(time.Second, func() { check.Equal(t, "others get", global.Peek().Remaining, 1000) })
		check.Is(t, pawl.Wait(t.Context(), j, pawl.Request{}), nil)
		check.Equal(t, "elapsed", time.Since(start), time.Minute)
	})
}

func TestJointRefusalAddsNoKey(t *testing.T) {
	for _, text := range []string{"1/h burst 5", "sliding-window 5/h"} {
		k, global := check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(text)))), limiter("1/h")
		j := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(k)}, pawl.Part{Gate: global}))
		for i := range 1000 {
			check.Equal(t, "allowed", check.Must(j.Decide(t.Context(), pawl.Request{Key: strconv.Itoa(i)})).Allowed, i == 0)
		}
		check.Equal(t, "keys", k.Len(), 1)
		check.Equal(t, "left to the admitted key", k.Peek("0").Remaining, 4)
	}
}

func TestJointThatForgetsNewKeysLosesNoDirectDebit(t *testing.T) {
	for _, text := range []string{"1/h", "sliding-window 1/h"} {
		k, spent := check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(text)))), limiter("1/h")
		spent.Allow()
		j := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(k)}, pawl.Part{Gate: spent}))
		var current atomic.Int64
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := int64(0); i >= 0; i = current.Load() {
				check.Must(j.Decide(t.Context(), pawl.Request{Key: strconv.FormatInt(i, 10)}))
			}
		})
		for i := range int64(20_000) {
			current.Store(i)
			key := strconv.FormatInt(i, 10)
			check.Equal(t, "two requests", [2]bool{k.Allow(key), k.Allow(key)}, [2]bool{true, false})
		}
		current.Store(-1)
		wg.Wait()
		check.Equal(t, "keys", k.Len(), 20_000)
	}
}

func TestJointBlamesAFullTableOnlyIfItRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := func(opts ...pawl.KeyedOption) *pawl.Keyed[string] {
			k := check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 5), append(opts, pawl.MaxKeys(1))...))
			k.Allow("known")
			return k
		}
		strict, request := full(), pawl.Request{Key: "new"}
		alone := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(strict)}))
		check.Equal(t, "refusal", check.Must(alone.Decide(t.Context(), request)), strict.Take("new", 1))

		slow := limiter("1/s")
		slow.Allow()
		j := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(full(pawl.AdmitWhenFull()))}, pawl.Part{Gate: slow}, pawl.Part{Gate: limiter("100/s")}))
		check.Is(t, pawl.Wait(t.Context(), j, request), nil)
	})
}
