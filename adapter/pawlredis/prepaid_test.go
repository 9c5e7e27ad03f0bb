//go:build unix

package pawlredis

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

func remaining(l *Limiter, key string) int64 { return check.Must(l.Peek(ctx, key)).Remaining }

func TestPrepaidSpendsLocallyAndCloseGivesBackTheRest(t *testing.T) {
	s := newStage(t)
	p := policy("0/s burst 1000000")
	l, watcher := s.limiter(t, p, Prepaid()), s.limiter(t, p)
	check.Equal(t, "admitted", admitted(l, "key", 20_000), 20_000)
	if runs := scriptRuns(s.Server); runs > 20 {
		t.Errorf("it took %d round trips", runs)
	}
	if held := 980_000 - remaining(watcher, "key"); held < 1 || held > 100_000 {
		t.Errorf("the node holds %d", held)
	}
	check.Equal(t, "allocations", testing.AllocsPerRun(100, func() { take(l, "key", 1) }), 0)
	check.Is(t, l.Close(), nil)
	check.Equal(t, "remaining", remaining(watcher, "key"), 980_000-101)
}

func TestPrepaidNodesTogetherHoldATenthAtMost(t *testing.T) {
	s := newStage(t)
	p, spent := policy("0/s burst 2000"), int64(0)
	watcher := s.limiter(t, p)
	for range 40 {
		spent += int64(admitted(s.limiter(t, p, Prepaid()), "key", 30))
		if held := 2000 - spent - remaining(watcher, "key"); held < 0 || held > 200 {
			t.Fatalf("the nodes hold %d", held)
		}
	}
	check.Equal(t, "spent", spent, 1200)
}

func TestPrepaidBuysNothingForARareKey(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("0/s burst 1000"), Prepaid())
	for i := range int64(5) {
		take(l, "key", 1)
		check.Equal(t, "remaining", remaining(l, "key"), 999-i)
		s.sleep(600 * ms)
	}
}

func TestPrepaidPlansThatTakeTurnsAreChargedForOneBlock(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("0/s burst 10000"), Prepaid())
	plan := under(l, "0/s burst 20000")
	admitted(l, "key", 2)
	for range 50 {
		check.Equal(t, "admitted", admitted(plan, "key", 1)+admitted(l, "key", 1), 2)
	}
	held := 10000 - 102 - remaining(l, "key")
	check.Equal(t, "it holds some", held > 0, true)
	check.Is(t, l.Close(), nil)
	check.Equal(t, "the block's own policy", remaining(s.limiter(t, l.Policy()), "key"), 10000-102)
	check.Equal(t, "the other", remaining(s.limiter(t, policy("0/s burst 20000")), "key"), 20000-102-held)
}

func TestIdleNodeHandsItsBlockBackAndForgetsTheKey(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("0/s burst 1000"), Prepaid())
	admitted(l, "key", 10)
	check.Equal(t, "it holds some", remaining(l, "key") < 990, true)
	s.sleep(blockLife)
	check.Eventually(t, func() error {
		if left, wallets := remaining(l, "key"), l.bank.count.Load(); left != 990 || wallets != 0 {
			return fmt.Errorf("%d remain, and there are %d wallets", left, wallets)
		}
		return nil
	})
}

func TestBlockIsTakenBackOnceAndOnlyWhileOnRecord(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("0/s burst 1000"))
	run := func(o op) int64 { return l.do(testKey, o).Remaining }
	check.Equal(t, "bought", run(op{verb: verbTake, n: 100, want: 20, block: 1}), 880)
	check.Equal(t, "bought", run(op{verb: verbTake, n: 100, want: 20, block: 2}), 760)
	for range 2 {
		check.Equal(t, "no more than its size", run(op{verb: verbPeek, returned: 1, unspent: 50}), 780)
	}
	s.sleep(2 * blockLife)
	check.Equal(t, "too late", run(op{verb: verbPeek, returned: 2, unspent: 20}), 780)
}

func TestNodeStopsSpendingItsBlockAtOnce(t *testing.T) {
	s := newStage(t)
	for name, stop := range map[string]func(l *Limiter) error{
		"charge": func(l *Limiter) error { return l.Charge(ctx, "key", 2000) },
		"pause":  func(l *Limiter) error { return l.PauseUntil(ctx, "key", time.Now().Add(time.Hour)) },
		"policy": func(l *Limiter) error { return l.SetPolicy(policy("0/s burst 10")) },
		"age": func(l *Limiter) error {
			defer s.sleep(blockLife)
			return s.limiter(t, l.Policy()).Charge(ctx, "key", 2000)
		},
	} {
		s.rewind()
		l := s.limiter(t, policy("0/s burst 1000"), Prepaid())
		admitted(l, "key", 10)
		check.Is(t, stop(l), nil)
		check.Equal(t, "admitted after "+name, admitted(l, "key", 5), 0)
		check.Is(t, l.Close(), nil)
	}
}

// Bursts on nodes that come and go, between idle spells, are what could carry held permits into a full bucket.
func TestPrepaidKeepsItsBoundOverEverySpan(t *testing.T) {
	s, random := newStage(t), rand.New(rand.NewPCG(1, 2))
	for text, bound := range map[string]func(time.Duration) int{
		"1000/s burst 200":         func(span time.Duration) int { return 200 + int(span/ms) },
		"sliding-window 200/200ms": func(span time.Duration) int { return 200 * (1 + int(span/(200*ms))) },
	} {
		s.rewind()
		var nodes [4]*Limiter
		var times []time.Duration
		var counts []int
		for range 300 {
			i := random.IntN(len(nodes))
			if nodes[i] != nil && random.IntN(10) == 0 {
				check.Is(t, nodes[i].Close(), nil)
				nodes[i] = nil
			}
			if nodes[i] == nil {
				nodes[i] = s.limiter(t, policy(text), Prepaid())
			}
			s.sleep(time.Duration(max(random.IntN(900)-600, 0)) * ms)
			times, counts = append(times, s.now().Sub(stageEpoch)), append(counts, admitted(nodes[i], "key", 1<<random.IntN(9)))
		}
		worst := 0
		for last := range times {
			for first, sum := last, 0; first >= 0; first-- {
				sum += counts[first]
				worst = max(worst, sum-bound(times[last]-times[first]))
			}
		}
		if worst < 1 || worst > 20 {
			t.Errorf("%s: the worst span is %d over the policy, want 1 to 20", text, worst)
		}
		for _, node := range nodes {
			check.Is(t, node.Close(), nil)
		}
	}
}

func TestPrepaidReachesTheLimitUnderUnevenLoad(t *testing.T) {
	s := newStage(t)
	p := policy("1000/s burst 1000")
	// Together they ask for exactly the rate, from an almost empty bucket: whatever sits idle on one node is refused on another.
	everyTick, total := []int{80, 15, 4, 1}, 0
	var nodes []*Limiter
	for range everyTick {
		nodes = append(nodes, s.limiter(t, p, Prepaid()))
	}
	take(nodes[0], "key", 1000)
	for range 50 {
		s.sleep(100 * ms)
		for i, node := range nodes {
			total += admitted(node, "key", everyTick[i])
		}
	}
	if total < 4500 {
		t.Errorf("admitted %d of 5000", total)
	}
}

func TestPrepaidWalletsAreCapped(t *testing.T) {
	l := newStage(t).limiter(t, policy("1/h burst 10"), Prepaid())
	q := question{policy: l.current.Load().policy, cost: 1}
	for i := range maxWallets + 10 {
		check.Equal(t, "has a wallet", l.bank.wallet(fmt.Sprint(i), q) != nil, i < maxWallets)
	}
	check.Equal(t, "a key without one", admitted(l, "key", 11), 10)
}

func TestCloseReportsPermitsThatItCouldNotHandBack(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("0/s burst 1000"), Prepaid())
	admitted(l, "key", 10)
	held := 990 - remaining(l, "key")
	s.Kill()
	check.Equal(t, "a paid permit needs no server", admitted(l, "key", int(held)-1), int(held)-1)
	err := l.Close()
	check.Mentions(t, err, "not handed back")
	check.Is(t, check.Error(l.Decide(ctx, pawl.Request{Key: "key"})), ErrClosed)
}

func TestBlockThatWasOnItsWayIsNotSpentAfterAPause(t *testing.T) {
	s := redistest.Start(t)
	for round := range 40 {
		l := open(t, s.Admin, strconv.Itoa(round), policy("1000000/s burst 10000000"), Prepaid())
		var stop atomic.Bool
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for !stop.Load() {
					take(l, "key", 1)
					runtime.Gosched()
				}
			})
		}
		admitted(l, "key", 20*round)
		check.Is(t, l.PauseUntil(ctx, "key", time.Now().Add(time.Hour)), nil)
		stop.Store(true)
		callers.Wait()
		check.Equal(t, "admitted", admitted(l, "key", 5), 0)
	}
}

func TestCancelledPrepaidPermitsAllComeBack(t *testing.T) {
	s := newStage(t)
	p := policy("0/s burst 1000")
	l := s.limiter(t, p, Prepaid())
	var tickets []pawl.Ticket
	for range 300 { // They are of several blocks, and of the purchases between them.
		tickets = append(tickets, check.Must(pawl.DecideAll(t.Context(), pawl.Check{Gate: l, Key: "key"})))
	}
	for i := range tickets[5:] {
		check.Is(t, tickets[5+i].Settle(t.Context(), 0, 0), nil)
	}
	check.Is(t, l.Close(), nil)
	check.Equal(t, "remaining", remaining(s.limiter(t, p), "key"), 995)
}
