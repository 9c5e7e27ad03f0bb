//go:build unix

package pawlredis

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

const firstRelease = "79dc196"

// startFirstRelease builds and runs testdata/node as of that commit, and returns the function that gives it a request.
func startFirstRelease(t *testing.T, addr string) func(name, policy, key string) bool {
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec", `git -C ../.. archive "$1" | tar -xC "$2"
		cp -r testdata/node "$2/adapter/pawlredis"
		go build -C "$2/adapter/pawlredis" -trimpath -o "$2/node" ./node`, "build", firstRelease, dir)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	node := exec.CommandContext(t.Context(), filepath.Join(dir, "node"), addr)
	node.Stderr = os.Stderr
	input, output := check.Must(node.StdinPipe()), bufio.NewReader(check.Must(node.StdoutPipe()))
	check.Must(0, node.Start())
	t.Cleanup(func() { _ = node.Wait() }) // The test's end has killed it.
	return func(name, policy, key string) bool {
		check.Must(fmt.Fprintf(input, "%s;%s;%s\n", name, policy, key))
		return check.Must(output.ReadString('\n')) == "true\n"
	}
}

type gateFunc func(key string) bool

func (f gateFunc) Decide(_ context.Context, r pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Allowed: f(r.Key)}, nil
}

func TestLongFirstReleaseSharesKeys(t *testing.T) {
	needsLong(t)
	s := redistest.Start(t)
	askOld := startFirstRelease(t, s.Addr)
	inTurn := func(name, text string, current pawl.Gate, key string) (total int) {
		old := gateFunc(func(key string) bool { return askOld(name, text, key) })
		for range 100 {
			total += admitted(old, key, 1) + admitted(current, key, 1)
		}
		return total
	}
	for _, text := range []string{"1/h burst 40", "fixed-window 40/1000day", "sliding-window 40/day", "1/h burst 60 and sliding-window 40/day"} {
		check.Equal(t, text, inTurn(text, text, open(t, s.Admin, text, policy(text)), "key"), 40)

		prepaid := open(t, s.Admin, text, policy(text), Prepaid())
		total := admitted(prepaid, "prepaid", 5) + inTurn(text, text, prepaid, "prepaid")
		check.Equal(t, text+", prepaid", total, 40)

		// The old script must read a value that has the state of an earlier policy too.
		l := open(t, s.Admin, text, policy(text))
		total = admitted(open(t, s.Admin, text, policy("2/h burst 50")), "changed", 3) + admitted(l, "changed", 1)
		check.Equal(t, text+", after a change", total+inTurn(text, text, l, "changed"), 40)

		check.Is(t, l.PauseUntil(ctx, "paused", stageEpoch), nil)
		check.Equal(t, text+", paused", inTurn(text, text, l, "paused"), 0)
	}

	// An old node drops all policies but its own, and must neither fail on a calendar or a count of refunds, nor end the month.
	monthly := open(t, s.Admin, "monthly", policy("calendar 40/month in UTC"))
	check.Is(t, decideAll(at(monthly, "key", 30)).Settle(ctx, 0, 20), nil)
	check.Equal(t, "an old node beside a calendar", askOld("monthly", "1000/s", "key"), true)
	check.Equal(t, "the rest of the month", admitted(monthly, "key", 100), 20)
	refunded := open(t, s.Admin, "refunded", policy("1/h burst 40"))
	check.Is(t, decideAll(at(refunded, "key", 30)).Settle(ctx, 0, 20), nil)
	check.Equal(t, "after a refund", inTurn("refunded", "1/h burst 40", refunded, "key"), 20)

	config := twoTiers()
	config.Store = Store(s.Admin, "test")
	q := check.Must(quota.New(config))
	config.Tiers[0].Allowance = policy("70/h")
	check.Is(t, errors.Join(q.Move(ctx, "vip", "vip"), q.TopUp(ctx, "vip", 25, "order"), q.Move(ctx, "regular", "regular")), nil)
	total := admitted(check.Must(quota.New(config)), "vip", 2) + admitted(q, "vip", 1)
	check.Equal(t, "an account with credit", total+inTurn("test", "quota", q, "vip"), 125)
	check.Equal(t, "an account that was moved to the default", inTurn("test", "quota", q, "regular"), 10)

	config.Tiers[0].Allowance, config.Tiers[1].Allowance = policy("calendar 40/month in UTC"), policy("calendar 40/month in UTC")
	q = check.Must(quota.New(config))
	take(q, "monthly", 5)
	check.Equal(t, "an old node beside a calendar's account", askOld("test", "quota", "monthly"), true)
	check.Equal(t, "the rest of its month", admitted(q, "monthly", 100), 35)
}
