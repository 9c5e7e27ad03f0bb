package inflight_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

const ms = time.Millisecond

func limiter(c inflight.Config) *inflight.Limiter { return check.Must(inflight.New(c)) }

// fill takes every place.
func fill(l *inflight.Limiter) (permits []*inflight.Permit) {
	for {
		p, ok := l.TryAcquire()
		if !ok {
			return permits
		}
		permits = append(permits, &p)
	}
}

// learn shows a limiter some work of one length.
func learn(l *inflight.Limiter, takes time.Duration) {
	for range 20 {
		p := check.Must(l.Acquire(context.Background()))
		time.Sleep(takes)
		p.Done()
	}
}

func TestPermitFreesOnePlaceHoweverItEnds(t *testing.T) {
	l := limiter(inflight.Config{Limit: 3})
	permits := fill(l)
	check.Equal(t, "admitted", len(permits), 3)
	var callers sync.WaitGroup
	for _, end := range []func(){permits[0].Overloaded, permits[0].Done, permits[0].Release, permits[0].Done} {
		callers.Go(end)
	}
	callers.Wait()
	new(inflight.Permit).Done()
	check.Equal(t, "admitted again", len(fill(l)), 1)
	permits[1].Overloaded()
	s := l.Stats()
	check.Equal(t, "stats", fmt.Sprint(s.Limit, s.InFlight, s.Refused, s.Overloads > 0), "3 2 2 true")
}

func TestLineIsServedByPriorityAndShedsTheLowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{Limit: 1, MaxWaiting: 4})
		held := fill(l)[0]
		log := make(chan string, 10)
		for i, priority := range []int{0, -1, 0, -1, 500, -2, 100} {
			go func() {
				p, err := l.Admit(t.Context(), inflight.Request{Priority: priority, MaxWait: time.Hour})
				log <- fmt.Sprint(i, map[bool]string{true: " shed"}[errors.Is(err, pawl.ErrFull) && errors.Is(err, inflight.ErrRefused)])
				p.Done()
			}()
			synctest.Wait()
		}
		check.Equal(t, "waiting", l.Stats().Waiting, 4)
		held.Done()
		for _, want := range []string{"3 shed", "5 shed", "1 shed", "4", "6", "0", "2"} {
			check.Equal(t, "next", <-log, want)
		}
	})
}

func TestWaitEndsOnceTheWorkCouldNotFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{Limit: 1})
		learn(l, 100*ms)
		held := fill(l)[0]
		wait := func(deadline, maxWait time.Duration) string {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			began := time.Now()
			_, err := l.Admit(ctx, inflight.Request{MaxWait: maxWait})
			check.Is(t, err, inflight.ErrRefused)
			return fmt.Sprint(time.Since(began), " ", errors.Is(err, context.DeadlineExceeded))
		}
		check.Equal(t, "too short a deadline", wait(99*ms, time.Hour), "0s true")
		check.Equal(t, "a longer one", wait(time.Second, time.Hour), "900ms true")
		check.Equal(t, "MaxWait", wait(time.Second, 50*ms), "50ms false")
		check.Equal(t, "no MaxWait", wait(time.Second, 0), "0s false")
		for range 10 {
			go func() { new(check.Must(l.Acquire(t.Context()))).Done() }()
		}
		synctest.Wait()
		check.Equal(t, "behind too many", wait(time.Second, time.Hour), "0s true")
		check.Equal(t, "behind too many for MaxWait", wait(time.Hour, 900*ms), "0s false")
		held.Done()
		synctest.Wait()
		check.Equal(t, "stats", l.Stats(), inflight.Stats{Limit: 1, Refused: 7})
	})
}

func TestContextEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter(inflight.Config{Limit: 1})
		held := fill(l)[0]
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		late := check.Error(l.Acquire(ctx))
		check.Equal(t, "a deadline", errors.Is(late, context.DeadlineExceeded) && errors.Is(late, inflight.ErrRefused), true)
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		check.Equal(t, "a cancel", check.Error(l.Acquire(ctx)), context.Canceled)
		held.Done()
		check.Equal(t, "with a place", check.Error(l.Acquire(ctx)), context.Canceled)
		check.Equal(t, "places", len(fill(l)), 1)
	})
}

// At ten times the load, callers with deadlines and callers who hang up leave every place in use for work that ends in time.
func TestOverloadWastesNoPlace(t *testing.T) {
	for _, hangsUp := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			l, random := limiter(inflight.Config{Limit: 10}), rand.New(rand.NewPCG(1, 2))
			var served atomic.Int64
			var callers sync.WaitGroup
			for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(time.Duration(random.ExpFloat64() * float64(ms))) {
				takes, patience := 80*ms+time.Duration(random.Int64N(int64(40*ms))), 300*ms+time.Duration(random.Int64N(int64(400*ms)))
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					if hangsUp {
						defer cancel()
						ctx, cancel = context.WithCancel(t.Context())
						time.AfterFunc(patience, cancel)
					}
					defer cancel()
					if p, err := l.Acquire(ctx); err == nil {
						time.Sleep(takes)
						p.Done()
						if hangsUp || ctx.Err() == nil {
							served.Add(1)
						}
					}
				})
			}
			callers.Wait()
			if served.Load() < 990 {
				t.Errorf("%d were served, want about 1000", served.Load())
			}
		})
	}
}

func TestLimitHoldsAmongRacingCallers(t *testing.T) {
	keyed := check.Must(inflight.NewKeyed(inflight.Config{Limit: 2, MaxKeys: 3}))
	for name, c := range map[string]struct {
		gate inflight.Gate
		keys int
	}{"fixed": {limiter(inflight.Config{Limit: 2}), 1}, "adaptive": {limiter(inflight.Config{Max: 2}), 1}, "keyed": {keyed, 5}} {
		var running [5]atomic.Int64
		var callers sync.WaitGroup
		for seed := range uint64(12) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range check.Size(10_000) {
					key := random.IntN(c.keys)
					p, err := c.gate.Admit(t.Context(), inflight.Request{Key: strconv.Itoa(key), MaxWait: []time.Duration{0, 1000, time.Hour}[random.IntN(3)]})
					if err != nil {
						continue
					}
					if running[key].Add(1) > 2 {
						t.Error(name, "is over its limit")
					}
					if random.IntN(4) == 0 {
						runtime.Gosched()
					}
					running[key].Add(-1)
					p.Done()
				}
			})
		}
		callers.Wait()
		s := c.gate.(interface{ Stats() inflight.Stats }).Stats()
		check.Equal(t, name+": left over", s.InFlight+s.Waiting, 0)
	}
}

func TestKeysHaveTheirOwnLimitsWithinMaxKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := check.Must(inflight.NewKeyed(inflight.Config{Limit: 1, MaxKeys: 4}))
		admit := func(key string, limit int) (*inflight.Permit, error) {
			p, err := k.Admit(t.Context(), inflight.Request{Key: strings.Repeat(key, 1000), Limit: limit})
			return &p, err
		}
		first := check.Must(admit("a", 0))
		check.Is(t, check.Error(admit("a", 0)), inflight.ErrRefused)
		check.Must(admit("a", 2)).Done()
		check.Is(t, check.Error(admit("a", 0)), inflight.ErrRefused)
		for i := range 100 { // Idle keys make room.
			check.Must(admit(strconv.Itoa(i), 0)).Done()
		}
		for _, key := range []string{"b", "c", "d"} {
			check.Must(admit(key, 0))
		}
		check.Is(t, check.Error(admit("e", 0)), pawl.ErrFull, "MaxKeys")
		time.Sleep(time.Hour)
		check.Is(t, check.Error(admit("a", 0)), inflight.ErrRefused)
		first.Done()
		check.Must(admit("e", 0))
		check.Equal(t, "stats", k.Stats(), inflight.Stats{Limit: 1, InFlight: 4, Refused: 4})
	})
}

func TestIdleKeysGiveTheirMemoryBack(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		const keys = 50_000
		k, before := check.Must(inflight.NewKeyed(inflight.Config{Limit: 1})), check.Heap()
		for i := range keys {
			new(check.Must(k.Admit(t.Context(), inflight.Request{Key: strconv.Itoa(i)}))).Done()
		}
		if each := (check.Heap() - before) / keys; each > 230 {
			t.Errorf("%d bytes for each key, want at most 230", each)
		}
		time.Sleep(2*time.Minute + 1)
		synctest.Wait()
		check.Equal(t, "bytes left for each", (check.Heap()-before)/keys, 0)
		check.Equal(t, "in flight", k.Stats().InFlight, 0)
	})
}

func TestAdmissionsDoNotAllocate(t *testing.T) {
	ctx, fixed := t.Context(), limiter(inflight.Config{Limit: 1})
	for _, g := range []inflight.Gate{fixed, limiter(inflight.Config{}), check.Must(inflight.NewKeyed(inflight.Config{Limit: 1}))} {
		check.Equal(t, "allocations", testing.AllocsPerRun(100, func() {
			p, _ := g.Admit(ctx, inflight.Request{Key: "a key that is too long to be kept"})
			second, _ := g.Admit(ctx, inflight.Request{Key: "a key that is too long to be kept"})
			p.Done()
			second.Done()
		}), 0)
	}
}

func TestBadConfigFailsByName(t *testing.T) {
	for name, c := range map[string]inflight.Config{
		"Limit is -1": {Limit: -1}, "Limit is 1073741824": {Limit: 1 << 30}, "Min is -1": {Min: -1}, "Max is -1": {Max: -1}, "Min is 3": {Min: 3, Max: 2},
		"Min and Max": {Limit: 5, Max: 9}, "MaxWaiting": {MaxWaiting: -1}, "MaxKeys": {MaxKeys: -1},
	} {
		check.Is(t, check.Error(inflight.New(c)), pawl.ErrInvalid, name)
		check.Is(t, check.Error(inflight.NewKeyed(c)), pawl.ErrInvalid, name)
	}
}
