//go:build unix

package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// perKey is a burst that no benchmark exhausts. Each ends before the first sweep could forget a key.
const perKey = 100_000_000

var keyPolicy = pawl.GCRA(pawl.PerHour(36_000), perKey)

// address returns the text of an IPv4 address, a different one for each i.
func address(i int) string {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(i)*2654435761))).String()
}

// traffic returns the keys of requests, each in a buffer of its own as if it had just been read.
func traffic(key func(int) string, pick func() int) []string {
	return keysOf(func(int) string { return key(pick()) }, 1<<20)
}

func uniform(keys int) func() int {
	random := rand.New(rand.NewPCG(1, 2))
	return func() int { return random.IntN(keys) }
}

// newThrottled has no cap on keys, so its store skips the LRU list.
func newThrottled() *throttled.GCRARateLimiterCtx {
	return check.Must(throttled.NewGCRARateLimiterCtx(check.Must(memstore.NewCtx(0)), throttled.RateQuota{MaxRate: throttled.PerHour(36_000), MaxBurst: perKey}))
}

type keyedPeer struct {
	name string
	make func() (allow func(key string) bool)
}

var keyedPeers = []keyedPeer{
	{"pawl", func() func(string) bool { return check.Must(pawl.NewKeyed[string](keyPolicy)).Allow }},
	{"throttled", func() func(string) bool {
		l := newThrottled()
		return func(key string) bool {
			limited, _, err := l.RateLimitCtx(context.Background(), key, 1)
			return !limited && err == nil
		}
	}},
	{"xsync-xtime", func() func(string) bool {
		limiters := xsync.NewMap[string, *rate.Limiter]()
		return func(key string) bool {
			l, ok := limiters.Load(key)
			if !ok {
				l, _ = limiters.LoadOrStore(key, rate.NewLimiter(10, perKey))
			}
			return l.Allow()
		}
	}},
	{"sethvargo", func() func(string) bool {
		store := check.Must(memorystore.New(&memorystore.Config{Tokens: perKey, Interval: time.Hour}))
		return func(key string) bool {
			_, _, _, ok, err := store.Take(context.Background(), key)
			return ok && err == nil
		}
	}},
	{"ulule", func() func(string) bool {
		l := ulule.New(ululememory.NewStoreWithOptions(ulule.StoreOptions{CleanUpInterval: time.Hour}), ulule.Rate{Period: time.Hour, Limit: perKey})
		return func(key string) bool {
			state, err := l.Get(context.Background(), key)
			return !state.Reached && err == nil
		}
	}},
}

// fill adds count keys, and reports what each adds to the heap.
func fill(allow func(string) bool, key func(int) string, count int) (bytesPerKey float64) {
	before := check.Heap()
	for i := range count {
		allow(key(i))
	}
	defer runtime.KeepAlive(allow)
	return float64(check.Heap()-before) / float64(count)
}

// replay times passes over the traffic, split among goroutines.
func replay[K any](b *testing.B, keys []K, goroutines int, admit func(keys []K) int64) {
	var admitted atomic.Int64
	defer countAllocs(b, len(keys))()
	for b.Loop() {
		var wg sync.WaitGroup
		for part := range slices.Chunk(keys, len(keys)/goroutines) {
			wg.Go(func() { admitted.Add(admit(part)) })
		}
		wg.Wait()
	}
	perItem(b, b.Elapsed(), len(keys), "ns/op")
	perItem(b, admitted.Load(), len(keys), "admitted/op")
}

func keyedAllow(b *testing.B, peers []keyedPeer, count, goroutines int, pick func() int) {
	for _, peer := range peers {
		impl(b, peer.name, func(b *testing.B) {
			allow := peer.make()
			bytes := fill(allow, address, count)
			replay(b, traffic(address, pick), goroutines, func(keys []string) (admitted int64) {
				for _, key := range keys {
					if allow(key) {
						admitted++
					}
				}
				return admitted
			})
			b.ReportMetric(bytes, "B/key")
		})
	}
}

func keyedBatch(b *testing.B, key func(int) string, count int) {
	impl(b, "pawl-batch", func(b *testing.B) {
		k := check.Must(pawl.NewKeyed[string](keyPolicy))
		fill(k.Allow, key, count)
		replay(b, traffic(key, uniform(count)), 1, func(keys []string) (admitted int64) {
			var allowed [64]bool
			for batch := range slices.Chunk(keys, len(allowed)) {
				k.AllowBatch(batch, allowed[:])
				for _, ok := range allowed {
					if ok {
						admitted++
					}
				}
			}
			return admitted
		})
	})
}

func BenchmarkKeyed1M(b *testing.B) {
	keyedAllow(b, keyedPeers, million, 1, uniform(million))
	keyedBatch(b, address, million)
}

func BenchmarkScaleKeyedSkewed(b *testing.B) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, million-1)
	keyedAllow(b, keyedPeers, million, 1, func() int { return int(zipf.Uint64()) })
}

func BenchmarkScaleKeyedHot(b *testing.B) { keyedAllow(b, keyedPeers, million, 1, uniform(1)) }

func BenchmarkScaleKeyedParallel(b *testing.B) {
	keyedAllow(b, keyedPeers, million, 2, uniform(million))
}

func BenchmarkScaleKeys(b *testing.B) {
	for count := 1000; count <= 10*million; count *= 10 {
		b.Run(fmt.Sprint("keys=", count), func(b *testing.B) {
			keyedAllow(b, keyedPeers[:3], count, 1, uniform(count))
			keyedBatch(b, address, count)
		})
	}
}

// BenchmarkScaleKeyLatency times each Allow while a table grows to two million keys.
func BenchmarkScaleKeyLatency(b *testing.B) {
	for _, peer := range keyedPeers[:3] {
		impl(b, peer.name, func(b *testing.B) {
			allow, latencies := peer.make(), make([]time.Duration, 2*million)
			for i := range latencies {
				key, start := address(i), time.Now()
				allow(key)
				latencies[i] = time.Since(start)
			}
			percentiles(b, latencies)
			noTime(b)
		})
	}
}

// BenchmarkScaleKeyChurn times each Allow while a table grows to ten million keys, and while a sweep forgets them.
func BenchmarkScaleKeyChurn(b *testing.B) {
	impl(b, "pawl", func(b *testing.B) {
		k := check.Must(pawl.NewKeyed[int](pawl.GCRA(pawl.PerSecond(1), 1)))
		latencies := make([]time.Duration, 0, 10*million)
		phase := func(name string, key func(i int) int, more func() bool) {
			for latencies = latencies[:0]; more() && len(latencies) < cap(latencies); {
				start := time.Now()
				k.Allow(key(len(latencies)))
				latencies = append(latencies, time.Since(start))
			}
			slices.Sort(latencies)
			b.ReportMetric(quantile(latencies, 0.999), name+"-p99.9-ns")
			b.ReportMetric(quantile(latencies, 1), name+"-worst-ns")
		}
		phase("growth", func(i int) int { return i }, func() bool { return true })
		for k.Len() == 10*million {
			time.Sleep(time.Millisecond)
		}
		phase("sweep", func(i int) int { return -1 - i%10_000 }, func() bool { return k.Len() > 20_000 })
		noTime(b)
	})
}
