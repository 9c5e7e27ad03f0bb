//go:build unix

package bench

import (
	"context"
	"flag"
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/pawl/pawl/internal/testkit/check"
)

var names = flag.Bool("names", false, "print the name of each benchmark instead of running it")

// impl runs one implementation of a benchmark.
func impl(b *testing.B, name string, run func(b *testing.B)) {
	b.Run("impl="+name, func(b *testing.B) {
		if *names {
			fmt.Println(b.Name())
			b.SkipNow()
		}
		run(b)
	})
}

// cpuTime returns the process's user and system time so far.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	check.Must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memory returns the bytes of heap objects, dead ones included until they are collected, and of stacks.
func memory() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// watchMemory samples memory until the function that it returns is called, which gives the greatest growth.
func watchMemory() (peak func() int64) {
	runtime.GC()
	base, most := memory(), int64(0)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			select {
			case <-time.After(100 * time.Millisecond):
				most = max(most, memory()-base)
			case <-stop:
				return
			}
		}
	}()
	return func() int64 {
		close(stop)
		<-stopped
		return most
	}
}

// perItem reports a total over all iterations as the share of one of each iteration's items.
func perItem[N ~int64](b *testing.B, total N, items int, unit string) {
	b.ReportMetric(float64(total)/float64(b.N)/float64(items), unit)
}

// noTime drops ns/op from a benchmark whose duration is fixed by its work.
func noTime(b *testing.B) { b.ReportMetric(0, "ns/op") }

func quantile(sorted []time.Duration, q float64) float64 {
	return float64(sorted[int(q*float64(len(sorted)-1))])
}

// percentiles reports the spread of durations, which it sorts.
func percentiles(b *testing.B, durations []time.Duration) {
	slices.Sort(durations)
	for _, percent := range []float64{50, 90, 99, 99.9, 100} {
		b.ReportMetric(quantile(durations, percent/100), fmt.Sprint("p", percent, "-ns"))
	}
}

// countAllocs returns the function that reports the allocations since, to the nearest whole one for each of an iteration's items.
func countAllocs(b *testing.B, items int) (report func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	return func() {
		runtime.ReadMemStats(&after)
		b.ReportMetric(math.Round(float64(after.Mallocs-before.Mallocs)/float64(b.N)/float64(items)), "allocs/op")
	}
}

func nothing(context.Context) error { return nil }
