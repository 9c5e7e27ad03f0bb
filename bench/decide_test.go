//go:build unix

package bench

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// This file has a full decision on a million keys, of the kinds and under the policies that services use.

// randomBytes returns the same bytes for the same i.
func randomBytes(i, count int) (b []byte) {
	for random := rand.NewPCG(uint64(i), 1); len(b) < count; {
		b = binary.BigEndian.AppendUint64(b, random.Uint64())
	}
	return b
}

func uuid(i int) string {
	b := randomBytes(i, 16)
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// token has 64 bytes.
func token(i int) string { return base64.URLEncoding.EncodeToString(randomBytes(i, 48)) }

func keysOf[K any](key func(int) K, count int) []K {
	keys := make([]K, count)
	for i := range keys {
		keys[i] = key(i)
	}
	return keys
}

// decideOnKeys fills a table, and times decisions on random keys. decide returns what remains, or -1 for a refusal.
//
// Calls back to back overlap their misses to memory, which those of a server do not. So a second pass makes each key depend on
// the answer before it, and is reported as alone-ns.
func decideOnKeys[K any](b *testing.B, name string, key func(int) K, makeTable func() (decide func(K) int64)) {
	impl(b, name, func(b *testing.B) {
		decide := makeTable()
		defer runtime.KeepAlive(decide)
		before := check.Heap()
		for i := range million {
			decide(key(i))
		}
		bytes, pick := check.Heap()-before, uniform(million)
		keys := keysOf(func(int) K { return key(pick()) }, 1<<20)
		runtime.GC()
		replay(b, keys, 1, func(keys []K) (admitted int64) {
			for _, key := range keys {
				admitted += decide(key)>>63 + 1
			}
			return admitted
		})
		start, remaining := time.Now(), int64(0)
		for i := range keys {
			remaining = decide(keys[i&^int(remaining>>63)])
		}
		b.ReportMetric(float64(time.Since(start))/float64(len(keys)), "alone-ns")
		b.ReportMetric(float64(bytes)/million, "B/key")
	})
}

func remaining(d *pawl.Decision) int64 {
	if !d.Allowed {
		return -1
	}
	return d.Remaining
}

// gateOn decides under a table's policy, or under the last of some plans.
func gateOn(p pawl.Policy, plans ...pawl.Policy) func() func(string) int64 {
	return func() func(string) int64 {
		gate := newTable(p)
		for _, plan := range plans {
			gate = check.Must(pawl.WithPolicy(gate, plan))
		}
		return func(key string) int64 {
			d, _ := gate.Decide(context.Background(), pawl.Request{Key: key})
			return remaining(&d)
		}
	}
}

func takeOn[K comparable]() func(K) int64 {
	k := check.Must(pawl.NewKeyed[K](keyPolicy))
	return func(key K) int64 { return remaining(new(k.Take(key, 1))) }
}

func throttledTable() func(string) int64 {
	l := newThrottled()
	return func(key string) int64 {
		limited, result, err := l.RateLimitCtx(context.Background(), key, 1)
		if limited || err != nil {
			return -1
		}
		return int64(result.Remaining)
	}
}

// The peer has one rule whatever pawl has, and knows an address by its text.
func BenchmarkDecide1M(b *testing.B) {
	b.Run("keys=ipv4", func(b *testing.B) {
		decideOnKeys(b, "pawl", address, gateOn(keyPolicy))
		decideOnKeys(b, "pawl-all", address, gateOn(pawl.All(keyPolicy, pawl.GCRA(pawl.PerHour(3600), perKey))))
		decideOnKeys(b, "pawl-sliding", address, gateOn(pawl.SlidingWindow(pawl.PerHour(perKey), 10)))
		decideOnKeys(b, "pawl-addr", func(i int) netip.Addr { return netip.MustParseAddr(address(i)) }, takeOn[netip.Addr])
		type pair struct {
			tenant uint32
			user   uint64
		}
		decideOnKeys(b, "pawl-struct", func(i int) pair { return pair{uint32(i % 1000), uint64(i)} }, takeOn[pair])
		decideOnKeys(b, "throttled", address, throttledTable)
	})
	b.Run("keys=uuid", func(b *testing.B) {
		decideOnKeys(b, "pawl", uuid, gateOn(keyPolicy))
		decideOnKeys(b, "pawl-plan", uuid, gateOn(spentPolicy, keyPolicy))
		decideOnKeys(b, "throttled", uuid, throttledTable)
		keyedBatch(b, uuid, million)
	})
	b.Run("keys=token", func(b *testing.B) {
		decideOnKeys(b, "pawl", token, gateOn(keyPolicy))
		decideOnKeys(b, "throttled", token, throttledTable)
	})
}
