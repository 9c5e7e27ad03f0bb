//go:build unix

package bench

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

// waitLoops has some goroutines wait again and again for a rate with a burst of 1.
func waitLoops(b *testing.B, goroutines int, perSecond int64) {
	loops := func(name string, wait func(context.Context) error) {
		impl(b, name, func(b *testing.B) {
			var left atomic.Int64
			left.Store(int64(b.N))
			var wg sync.WaitGroup
			for range goroutines {
				wg.Go(func() {
					for left.Add(-1) >= 0 {
						check.Must(0, wait(context.Background()))
					}
				})
			}
			wg.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "permits/s")
			noTime(b)
		})
	}
	loops("pawl", newLimiter(pawl.GCRA(pawl.PerSecond(perSecond), 1)).Wait)
	loops("xtime", rate.NewLimiter(rate.Limit(perSecond), 1).Wait)
}

func BenchmarkWaitLoop(b *testing.B) { waitLoops(b, 1, 10_000) }

func BenchmarkWaitCrowd(b *testing.B) { waitLoops(b, 100, 100_000) }

// BenchmarkMapPaced has two workers ask for 10,000 permits a second with a burst of 1.
func BenchmarkMapPaced(b *testing.B) {
	impl(b, "pawl", func(b *testing.B) {
		config := executor.MapConfig{Workers: 2, Gate: newLimiter(pawl.GCRA(pawl.PerSecond(10_000), 1))}
		check.Must(executor.Map(b.Context(), make([]int, b.N), func(_ context.Context, i int) (int, error) { return i, nil }, config))
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "permits/s")
		noTime(b)
	})
}

// BenchmarkScaleWaiters has goroutines come at once and wait their turn: on one limit, or on as many keys under a shared one.
// The rate grows with their number, so that the last waits a second.
func BenchmarkScaleWaiters(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run("waiters="+strconv.Itoa(count), func(b *testing.B) {
			crowd := func(name string, newWait func() func(key string) error) {
				impl(b, name, func(b *testing.B) {
					before := cpuTime()
					for range b.N {
						wait := newWait()
						var wg sync.WaitGroup
						for i := range count {
							wg.Go(func() { check.Must(0, wait(strconv.Itoa(i))) })
						}
						wg.Wait()
					}
					perItem(b, cpuTime()-before, count, "cpu-ns/waiter")
					noTime(b)
				})
			}
			on := func(g pawl.Gate) func(string) error {
				return func(key string) error { return pawl.Wait(context.Background(), g, pawl.Request{Key: key}) }
			}
			shared := pawl.GCRA(pawl.Every(time.Second/time.Duration(count)), 1)
			crowd("pawl", func() func(string) error { return on(newLimiter(shared)) })
			crowd("pawl-keys", func() func(string) error {
				users := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](open)))
				return on(check.Must(pawl.Join(pawl.Part{Gate: users}, pawl.Part{Gate: newLimiter(shared)})))
			})
			crowd("xtime", func() func(string) error {
				l := rate.NewLimiter(rate.Limit(count), 1)
				return func(string) error { return l.Wait(context.Background()) }
			})
			crowd("xtime-keys", func() func(string) error {
				users, l := newLimiterMap(plenty, plenty), rate.NewLimiter(rate.Limit(count), 1)
				return func(key string) error {
					return cmp.Or(users.of(key).Wait(context.Background()), l.Wait(context.Background()))
				}
			})
		})
	}
}
