package inflight

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/testkit/check"
)

func idOf(i int) table.ID { return table.IDOf(strconv.Itoa(i)) }

func TestIndexAgreesWithAMap(t *testing.T) {
	var x index
	x.resize()
	want, random := map[table.ID]*Limiter{}, rand.New(rand.NewPCG(1, 2))
	for _, percentKept := range []int{90, 50, 1, 30, 0} {
		for range 20_000 {
			id, keep := idOf(random.IntN(1000)), random.IntN(100) < percentKept
			switch l := want[id]; {
			case x.find(id) != l:
				t.Fatalf("found %p, want %p", x.find(id), l)
			case keep && l == nil:
				want[id] = &Limiter{id: id}
				x.add(want[id])
			case !keep && l != nil:
				delete(want, id)
				x.remove(l)
			}
			if size := len(*x.slots.Load()); x.used > size/2 || size > 16*(len(want)+1) {
				t.Fatalf("%d slots, of which %d are used, for %d keys", size, x.used, len(want))
			}
		}
		yielded := 0
		for l := range x.all {
			check.Equal(t, "yielded", l, want[l.id])
			yielded++
		}
		check.Same(t, "counts", []int{x.len, yielded}, len(want), len(want))
	}
}

func TestBusyKeysKeepTheirLimitsWhileOthersComeAndGo(t *testing.T) {
	const busy = 20
	k := check.Must(NewKeyed(Config{Limit: 1, MaxKeys: 500}))
	for i := range busy {
		check.Must(k.Admit(t.Context(), Request{Key: strconv.Itoa(i)}))
	}
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := range check.Size(20_000) {
				new(check.Must(k.Admit(t.Context(), Request{Key: strconv.Itoa(busy + 4*i + caller)}))).Done()
				check.Equal(t, "found without the lock", k.limiters.find(idOf(i%busy)) != nil, true)
				check.Is(t, check.Error(k.Admit(t.Context(), Request{Key: strconv.Itoa(i % busy)})), ErrRefused)
			}
		})
	}
	callers.Wait()
	check.Equal(t, "in flight", k.Stats().InFlight, busy)
}

func TestKeyIsKeptUntilItIsIdleForAWholeSweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := check.Must(NewKeyed(Config{Limit: 2}))
		admit := func() *Permit { return new(check.Must(k.Admit(t.Context(), Request{Key: "0"}))) }
		keptAfterASweep := func(what string, want bool) {
			time.Sleep(sweepInterval)
			synctest.Wait()
			check.Equal(t, what, k.limiters.find(idOf(0)) != nil, want)
		}
		for range 3 {
			for range 64 { // The word's count of admissions comes full circle.
				admit().Done()
			}
			keptAfterASweep("with brief work", true)
		}
		first, second := admit(), admit()
		first.Done()
		keptAfterASweep("with work in flight", true)
		second.Done()
		keptAfterASweep("when that has just ended", true)
		keptAfterASweep("idle", false)
	})
}

// The allocator aligns objects of 192 bytes to cache lines of 64.
func TestUntimedWorkUsesOneCacheLineOfItsLimiter(t *testing.T) {
	var l Limiter
	hot := unsafe.Offsetof(l.own) + unsafe.Offsetof(l.own.timing) + unsafe.Offsetof(l.own.timing.began)
	if size := unsafe.Sizeof(l); hot > 64 || size > 192 {
		t.Errorf("%d hot bytes of %d, want at most 64 of 192", hot, size)
	}
}
