//go:build unix

package pawlredis

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/program"
)

const (
	nodeVariable          = "PAWL_TEST_NODE"
	fleetRate, fleetBurst = 400, 200
)

// TestMain lets the test binary be a node of a fleet.
func TestMain(m *testing.M) {
	if spec := strings.Fields(os.Getenv(nodeVariable)); len(spec) > 0 {
		runNode(spec[0] == "prepaid", check.Must(time.ParseDuration(spec[1])), spec[2:])
		return
	}
	m.Run()
}

// runNode says that it is ready, and asks from its first line of input to the end of it. Then it prints what was admitted and what failed.
func runNode(prepaid bool, pause time.Duration, addrs []string) {
	opts := []Option{Timeout(20 * time.Second)}
	if prepaid {
		opts = append(opts, Prepaid())
	}
	l := check.Must(New(redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs}), "test", pawl.GCRA(pawl.PerSecond(fleetRate), fleetBurst), opts...))
	check.Must(l.Peek(ctx, "key"))
	fmt.Println("ready")
	input := bufio.NewReader(os.Stdin)
	check.Must(input.ReadString('\n'))
	var stop atomic.Bool
	var passed, failed atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for !stop.Load() {
				d, err := l.Decide(ctx, pawl.Request{Key: "key"})
				if err != nil {
					fmt.Fprintln(os.Stderr, err)
					failed.Add(1)
				} else if d.Allowed {
					passed.Add(1)
				}
				time.Sleep(max(pause, d.RetryAfter))
			}
		})
	}
	check.Must(io.ReadAll(input))
	stop.Store(true)
	wg.Wait()
	check.Must(0, l.Close())
	fmt.Println(passed.Load(), failed.Load())
}

// runFleet has four processes, from greedy to nearly idle, share one limit for as long as during takes.
func runFleet(t *testing.T, mode string, addrs []string, during func()) {
	var inputs []io.WriteCloser
	var outputs []*bufio.Reader
	for _, pause := range []string{"0s", "2ms", "20ms", "200ms"} {
		node := program.Self(t)
		node.Env, node.Stderr = append(os.Environ(), nodeVariable+"="+mode+" "+pause+" "+strings.Join(addrs, " ")), os.Stderr
		inputs, outputs = append(inputs, check.Must(node.StdinPipe())), append(outputs, bufio.NewReader(check.Must(node.StdoutPipe())))
		check.Must(0, node.Start())
		t.Cleanup(func() { _ = node.Wait() }) // Its output says how it went.
	}
	for _, output := range outputs {
		check.Must(output.ReadString('\n'))
	}
	start := time.Now()
	for _, input := range inputs {
		check.Must(io.WriteString(input, "go\n"))
	}
	during()
	for _, input := range inputs {
		check.Must(0, input.Close())
	}
	total := 0
	for _, output := range outputs {
		counts := strings.Fields(check.Must(output.ReadString('\n')))
		total += check.Must(strconv.Atoi(counts[0]))
		check.Equal(t, "errors", counts[1], "0")
	}
	// No node held a permit at the start, so prepaying adds nothing to the bound of this span.
	most := int(fleetBurst + fleetRate*time.Since(start).Seconds())
	t.Logf("the fleet admitted %d of at most %d", total, most)
	if total > most || total < fleetBurst {
		t.Errorf("want %d to %d", fleetBurst, most)
	}
}

func TestFourProcessesShareOneLimit(t *testing.T) {
	for _, mode := range []string{"exact", "prepaid"} {
		t.Run(mode+" on one server", func(t *testing.T) {
			runFleet(t, mode, []string{redistest.Start(t).Addr}, func() { time.Sleep(1500 * ms) })
		})
		t.Run(mode+" on a cluster that is resharded", func(t *testing.T) {
			cluster := redistest.StartCluster(t)
			runFleet(t, mode, cluster.Addrs(), func() {
				for range 4 {
					cluster.Reshard(testKey, func() { time.Sleep(130 * ms) })
				}
			})
		})
	}
}
