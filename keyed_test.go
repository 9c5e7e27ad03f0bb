package pawl_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/shard"
)

func keyed[K comparable](text string, opts ...pawl.KeyedOption) *pawl.Keyed[K] {
	return check.Must(pawl.NewKeyed[K](check.Must(pawl.ParsePolicy(text)), opts...))
}

// eachKernel runs a test on a policy of each kernel that admits 2 an hour.
func eachKernel(t *testing.T, test func(t *testing.T, policy string)) {
	for _, policy := range []string{"2/h", "2/h and 10/s"} {
		t.Run(policy, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, policy) }) })
	}
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestOnlyFreshKeysAreForgotten(t *testing.T) {
	eachKernel(t, func(t *testing.T, policy string) {
		k := keyed[int](policy)
		k.Take(1, 1)
		k.Take(2, 2)
		k.Take(3, 2)
		k.Peek(4)
		k.Take(5, 3)
		k.Refund(6, 1)
		sleep(10 * time.Minute)
		k.Refund(3, 2)
		check.Equal(t, "at first", k.Len(), 3)
		sleep(time.Minute)
		check.Equal(t, "a minute after a refund", k.Len(), 2)
		sleep(20 * time.Minute)
		check.Equal(t, "a minute after the first is full", k.Len(), 1)
		check.Equal(t, "the other", k.Peek(2).Remaining, 1)
		sleep(30 * time.Minute)
		check.Equal(t, "at last", k.Len(), 0)
	})
}

func TestOldTimeGetsNoSecondBurstFromAForgottenKey(t *testing.T) {
	eachKernel(t, func(t *testing.T, policy string) {
		k, start := keyed[int](policy), time.Now()
		k.Take(1, 2)
		sleep(2 * time.Hour)
		check.Equal(t, "Len", k.Len(), 0)
		check.Equal(t, "at the old time", k.TakeAt(1, start, 1).Allowed, false)
		check.Equal(t, "a new key, a little while ago", k.TakeAt(2, time.Now().Add(-time.Minute), 2).Allowed, true)
	})
}

func TestFullTableResetsNoKey(t *testing.T) {
	eachKernel(t, func(t *testing.T, policy string) {
		k := keyed[int](policy, pawl.MaxKeys(5000))
		k.Take(-1, 2)
		var next atomic.Int64
		check.Equal(t, "admitted", admitted(4, 5000, func() bool { return k.Allow(int(next.Add(1))) }), 4999)
		full := pawl.Decision{Full: true, RetryAfter: time.Second, Limit: 2}
		check.Same(t, "a new key", []pawl.Decision{k.Take(0, 1), k.Peek(0)}, full, full)
		check.Is(t, k.Wait(t.Context(), 0), pawl.ErrFull)
		check.Equal(t, "the drained key", k.Take(-1, 1).RetryAfter, 30*time.Minute)
		k.Reset(-1)
		check.Equal(t, "after a Reset", k.Allow(0), true)
		sleep(30 * time.Minute)
		check.Equal(t, "as soon as others are fresh", k.Allow(-2), true)

		open := keyed[int](policy, pawl.MaxKeys(1), pawl.AdmitWhenFull())
		open.Allow(1)
		d := open.Take(2, 2)
		check.Equal(t, "admitted and not recorded", d.Allowed && d.Full && open.Len() == 1 && open.Take(2, 3).Never, true)
	})
}

func TestGrowthSweepsAndChangesLoseNoDebit(t *testing.T) {
	for _, policies := range [][2]string{
		{"1/day burst 3", "interval-bucket 1/day capacity 3"},
		{"1/day burst 3 and 9/h", "8/h and 2/day burst 3"},
		{"sliding-window 3/day segments 4", "sliding-window 3/day segments 96"}, // The second state is too wide for a slot.
	} {
		synctest.Test(t, func(t *testing.T) {
			keys := check.Size(12_000)
			k := keyed[string](policies[0])
			counts := make([]atomic.Int32, keys)
			var wg sync.WaitGroup
			for worker := range 4 {
				wg.Go(func() {
					batch, allowed := make([]string, 1), make([]bool, 1)
					for i := range keys {
						if i%500 == 0 {
							time.Sleep(30 * time.Second) // Wakes with a sweep.
						}
						if worker == 0 && i%700 == 0 {
							check.Is(t, k.SetPolicy(limiter(policies[i/700%2]).Policy()), nil)
						}
						batch[0] = strings.Repeat("-", i%2*20) + strconv.Itoa(i)
						k.Charge("passing "+batch[0], 1)
						k.Refund("passing "+batch[0], 1)
						k.AllowBatch(batch, allowed)
						if allowed[0] {
							counts[i].Add(1)
						}
						if k.Take(strings.Repeat("-", i/2%2*20)+strconv.Itoa(i/2), 1).Allowed {
							counts[i/2].Add(1)
						}
					}
				})
			}
			wg.Wait()
			for i := range counts {
				check.Equal(t, "admitted for one key", counts[i].Load(), 3)
			}
			sleep(time.Minute)
			check.Equal(t, "Len", k.Len(), keys)
		})
	}
}

func TestBatchDecidesInOrder(t *testing.T) {
	eachKernel(t, func(t *testing.T, policy string) {
		k, one := keyed[int](policy), keyed[int](policy)
		random := rand.New(rand.NewPCG(1, 2))
		for size := range 200 {
			keys, allowed := make([]int, size), make([]bool, size)
			for i := range keys {
				keys[i] = random.IntN(300)
			}
			if size%50 == 49 {
				k.PauseUntil(keys[0], time.Now().Add(time.Second))
				one.PauseUntil(keys[0], time.Now().Add(time.Second))
			}
			k.AllowBatch(keys, allowed)
			for i, key := range keys {
				check.Equal(t, "answer", allowed[i], one.Allow(key))
			}
			time.Sleep(5 * time.Minute)
		}
	})
}

func TestBatchOfUnequalLengthsPanicsAndTakesNothing(t *testing.T) {
	k := keyed[int]("1/h")
	defer func() {
		check.Equal(t, "panic", strings.Contains(fmt.Sprint(recover()), "2 keys"), true)
		check.Equal(t, "Len", k.Len(), 0)
	}()
	k.AllowBatch([]int{1, 2}, make([]bool, 3))
}

func TestKeysInAJoint(t *testing.T) {
	eachKernel(t, func(t *testing.T, policy string) {
		users, global := keyed[string](policy, pawl.MaxKeys(3000)), limiter("1/h burst 10000")
		j := check.Must(pawl.Join(pawl.Part{Gate: pawl.KeyedGate(users)}, pawl.Part{Gate: global}))
		var calls, direct atomic.Int64
		got := admitted(4, 3000, func() bool {
			call := calls.Add(1)
			key := strconv.FormatInt((call-1)/4, 10)
			if call%2 == 0 {
				return j.Reserve(pawl.Request{Key: key}).Allowed
			}
			if users.Allow(key) {
				direct.Add(1)
			}
			return false
		})
		check.Equal(t, "admitted", got+direct.Load(), 6000)
		check.Equal(t, "a new key", j.Reserve(pawl.Request{Key: "new"}).Full, true)
		check.Equal(t, "left of the global limit", global.Peek().Remaining, 10_000-got)
	})
}

func TestKeyedWaitAndCancel(t *testing.T) {
	eachKernel(t, func(t *testing.T, policy string) {
		k, start := keyed[string](policy), time.Now()
		gate := pawl.KeyedGate(k)
		check.Equal(t, "policy", gate.(interface{ Policy() pawl.Policy }).Policy(), k.Policy())
		k.Take("a", 2)
		r := k.Reserve("a", 1, time.Hour)
		for i := range 5000 {
			k.Allow(strconv.Itoa(i)) // The booking outlasts a move.
		}
		r.Cancel()
		check.Is(t, pawl.Wait(t.Context(), gate, pawl.Request{Key: "a"}), nil)
		check.Equal(t, "elapsed", time.Since(start), 30*time.Minute)
	})
}

func TestKnownKeysDoNotAllocate(t *testing.T) {
	for _, p := range everyPolicy {
		k := check.Must(pawl.NewKeyed[string](p))
		gate, keys, allowed := pawl.KeyedGate(k), []string{"short", strings.Repeat("m", 40), strings.Repeat("l", 400)}, make([]bool, 3)
		check.Equal(t, p.String(), testing.AllocsPerRun(100, func() {
			k.AllowBatch(keys, allowed)
			for _, key := range keys {
				k.Allow(key)
				k.Take(key, 1)
				check.Must(gate.Decide(context.Background(), pawl.Request{Key: key}))
			}
		}), 0)
	}
}

func TestTableIsSmallAndGivesMemoryBack(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		const count = 300_000
		before := check.Heap()
		k := keyed[string]("1/min")
		k.Charge("stays", 1000)
		for i := range count {
			k.Allow(strconv.Itoa(i))
		}
		check.Equal(t, "at most 42 bytes a key", check.Heap()-before <= 42*count, true)
		sleep(2 * time.Minute)
		check.Equal(t, "at most a byte a key is left", check.Heap()-before <= count, true)
		check.Equal(t, "the drained key", k.Allow("stays"), false)
	})
}

func TestDroppedTableIsCollected(t *testing.T) {
	check.NeedsFullSize(t)
	before := check.Heap()
	k := keyed[int]("1/day")
	for i := range 100_000 {
		k.Allow(i)
	}
	check.Equal(t, "collected though its sweep is pending", check.Heap()-before < 100<<10, true)
}

func TestKeyedRefusesBadInput(t *testing.T) {
	check.Is(t, check.Error(pawl.NewKeyed[int](pawl.Policy{})), pawl.ErrInvalid, "zero Policy")
	for word, option := range map[string]pawl.KeyedOption{"MaxKeys is 0": pawl.MaxKeys(0), "nil": nil, "shards": pawl.TableBy(shard.Plan{})} {
		check.Is(t, check.Error(pawl.NewKeyed[int](pawl.Unlimited(), option)), pawl.ErrInvalid, word)
	}
	check.Is(t, check.Error(pawl.KeyedGate[string](nil).Decide(t.Context(), pawl.Request{})), pawl.ErrInvalid, "nil")
}

func TestBatchKeepsItsOrderThroughGrowthOnTheRealClock(t *testing.T) {
	keys := []int{0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 0}
	for range 100 {
		allowed := make([]bool, len(keys))
		check.Must(pawl.NewKeyed[int](pawl.GCRA(pawl.PerHour(1), 2))).AllowBatch(keys, allowed)
		check.Equal(t, "the first refusal", slices.Index(allowed, false), len(keys)-1)
	}
}
