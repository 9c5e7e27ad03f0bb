package pawl_test

import (
	"bytes"
	"fmt"
	"math"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// These tests are about which keys a table takes for the same: exactly those that == does, and all that hold a NaN.

func keysAreDistinct[K comparable](t *testing.T, keys ...K) {
	t.Helper()
	k := keyed[K]("1/h")
	for round, want := range []bool{true, false} {
		for _, key := range keys {
			check.Equal(t, fmt.Sprintf("%T %.50v in round %d", key, key, round), k.Allow(key), want)
		}
	}
	check.Equal(t, "Len", k.Len(), len(keys))
}

func keysAreOne[K comparable](t *testing.T, keys ...K) {
	t.Helper()
	k := keyed[K]("1/h")
	for i, key := range keys {
		check.Equal(t, fmt.Sprintf("%T %.50v", key, key), k.Allow(key), i == 0)
	}
}

type padded struct {
	tenant uint8
	user   uint64
	_      int32
	admin  bool
}

type client struct {
	address netip.Addr
	route   string
	weight  float32
}

// withEachBit returns the zero key, and a key for each bit of the bytes that count. If counts is nil, all do.
func withEachBit[K comparable](counts func(offset uintptr) bool) []K {
	keys := make([]K, 1)
	for bit := range 8 * unsafe.Sizeof(keys[0]) {
		if counts == nil || counts(bit/8) {
			var key K
			*(*byte)(unsafe.Add(unsafe.Pointer(&key), bit/8)) = 1 << (bit % 8)
			keys = append(keys, key)
		}
	}
	return keys
}

func TestEveryKeyIsItsOwn(t *testing.T) {
	var texts []string
	for length := range 100 {
		base := make([]byte, length)
		texts = append(texts, string(base))
		for i := range base {
			base[i] = 1
			texts = append(texts, string(base))
			base[i] = 0
		}
	}
	var addresses []netip.Addr
	for _, text := range strings.Fields("0.0.0.0 :: ::1 0.0.0.1 1.2.3.4 ::ffff:1.2.3.4 ::1.2.3.4 102:304:: fe80::1 fe80::1%eth0 fe80::1%eth1") {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	type name string
	keysAreDistinct(t, texts...)
	keysAreDistinct(t, append(addresses, netip.Addr{})...)
	keysAreDistinct[name](t, "a", "b", "")
	keysAreDistinct[int8](t, 0, 1, -1)
	keysAreDistinct[uint64](t, 0, 1, 1<<32, math.MaxUint64)
	keysAreDistinct(t, [2]string{"ab", "c"}, [2]string{"a", "bc"}, [2]string{"abc", ""}, [2]string{"", "abc"}, [2]string{})
	keysAreDistinct(t, [16]byte{}, [16]byte{0: 1}, [16]byte{15: 1})
	keysAreDistinct(t, [20]string{}, [20]string{19: "a"}, [20]string{0: "a"})
	keysAreDistinct(t, padded{}, padded{tenant: 1}, padded{user: 1}, padded{admin: true})
	keysAreDistinct(t, withEachBit[struct {
		a uint8
		b uint16
		c uint32
		d uint64
	}](func(offset uintptr) bool { return offset != 1 })...)
	keysAreDistinct(t, withEachBit[struct {
		a    [2]uint32
		b, c uint16
	}](nil)...)
	keysAreDistinct(t, withEachBit[[4]uint32](nil)...)
	keysAreDistinct(t, withEachBit[[5]uint8](nil)...)
	keysAreDistinct(t, client{}, client{address: addresses[0]}, client{route: "/"}, client{weight: 1}, client{weight: float32(math.NaN())})
	keysAreDistinct(t, netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("10.0.0.0/9"), netip.Prefix{})
	keysAreDistinct(t, new(1), new(1), nil)
	keysAreDistinct[any](t, 1, "1", int8(1), nil)
	keysAreDistinct(t, 0, 1.5, math.NaN())
	keysAreDistinct(t, struct{}{})
}

func TestEqualKeysShareALimit(t *testing.T) {
	var dirty padded
	for i := range unsafe.Sizeof(dirty) {
		*(*byte)(unsafe.Add(unsafe.Pointer(&dirty), i)) = 0xff
	}
	dirty.tenant, dirty.user, dirty.admin = 1, 2, false
	minusZero, long := math.Copysign(0, -1), strings.Repeat("x", 40)
	keysAreOne(t, padded{tenant: 1, user: 2}, dirty)
	keysAreOne(t, 0, minusZero)
	keysAreOne(t, math.NaN(), -math.NaN())
	keysAreOne(t, client{route: long}, client{route: strings.Clone(long), weight: float32(minusZero)})
	keysAreOne(t, netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddr("fe80:0::1").WithZone(strings.Clone("eth0")))
}

func takeAllocates[K comparable](key K) float64 {
	k := keyed[K]("1000000/s")
	return testing.AllocsPerRun(100, func() { k.Take(key, 1) })
}

func TestKeysOfEveryLayoutDoNotAllocate(t *testing.T) {
	check.Same(t, "allocations", []float64{
		takeAllocates(7), takeAllocates([16]byte{1}), takeAllocates(netip.MustParseAddr("fe80::1%eth0")),
		takeAllocates(padded{user: 1}), takeAllocates(client{route: strings.Repeat("x", 40)}), takeAllocates(new(1)),
	}, 0, 0, 0, 0, 0, 0)
}

func TestKeysShareNothingWithTheCaller(t *testing.T) {
	check.NeedsFullSize(t)
	k := keyed[string]("1/h")
	buffer := bytes.Repeat([]byte("a"), 40)
	k.Allow(unsafe.String(&buffer[0], len(buffer)))
	buffer[0] = 'b'
	check.Equal(t, "the first key again", k.Allow(strings.Repeat("a", 40)), false)

	before := check.Heap()
	for i := range 50 {
		k.Allow(strings.Repeat("x", 1<<20) + strconv.Itoa(i))
	}
	check.Equal(t, "fifty keys of a megabyte are small", check.Heap()-before < 20<<10, true)
	check.Equal(t, "Len", k.Len(), 51)
}

func TestResetLetsGoOfAKeyThatWouldNeverBeIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, key := check.Must(pawl.NewKeyed[*[64]byte](pawl.GCRA(pawl.PerHour(0), 1))), new([64]byte)
		k.Allow(key)
		time.Sleep(time.Minute)
		k.Reset(key)
		watched := weak.Make(key)
		time.Sleep(time.Minute)
		runtime.GC()
		check.Equal(t, "the key is reachable", watched.Value() != nil, false)
		runtime.KeepAlive(k)
	})
}
