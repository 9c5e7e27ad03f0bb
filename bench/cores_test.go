//go:build unix

package bench

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// onMoreCores doubles the goroutines up to GOMAXPROCS. A path that scales halves its ns/op at each step.
func onMoreCores(b *testing.B, run func(b *testing.B, goroutines int)) {
	procs := runtime.GOMAXPROCS(0)
	for n := 1; n < 2*procs; n *= 2 {
		b.Run(fmt.Sprint("goroutines=", min(n, procs)), func(b *testing.B) { run(b, min(n, procs)) })
	}
}

func BenchmarkCoresAllow(b *testing.B) {
	onMoreCores(b, func(b *testing.B, n int) {
		allow(b, "pawl", n, newLimiter(open, pawl.Sharded()).Allow)
		allow(b, "pawl-unsharded", n, newLimiter(open).Allow)
		allow(b, "xtime", n, rate.NewLimiter(plenty, plenty).Allow)
	})
}

func BenchmarkCoresRefuse(b *testing.B) { onMoreCores(b, refusing) }

func BenchmarkCoresKeys(b *testing.B) {
	onMoreCores(b, func(b *testing.B, n int) { keyedAllow(b, keyedPeers[:3], million/10, n, uniform(million/10)) })
}

func BenchmarkCoresTimers(b *testing.B) {
	onMoreCores(b, func(b *testing.B, n int) {
		s := newScheduler()
		defer s.Close()
		allow(b, "pawl", n, func() bool { return check.Must(s.AfterFunc(time.Hour+rand.N(time.Hour), noop)).Stop() })
		allow(b, "runtime", n, func() bool { return time.AfterFunc(time.Hour+rand.N(time.Hour), noop).Stop() })
	})
}

func BenchmarkCoresSubmit(b *testing.B) {
	onMoreCores(b, func(b *testing.B, n int) {
		e := check.Must(executor.New(executor.Config{Workers: runtime.GOMAXPROCS(0)}))
		allow(b, "pawl", n, func() bool { return check.Error(e.Submit(nothing)) == nil })
		check.Must(0, e.Shutdown(b.Context()))
	})
}
