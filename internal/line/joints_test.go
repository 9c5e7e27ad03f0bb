package line_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/internal/testkit/check"
)

func byTenant(tenants *pawl.Keyed[string]) pawl.Gate {
	return pawl.Wrap(pawl.KeyedGate(tenants), pawl.Hooks{Key: func(key string) string {
		tenant, _, _ := strings.Cut(key, "/")
		return tenant
	}})
}

// Joints that overlap, queues with priorities and few workers, and changes: everyone who stays is served, and no line is left.
func TestWebOfJointsServesEveryone(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			play(t, func(s *scene) { playWeb(s, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func playWeb(s *scene, random *rand.Rand) {
	text := func() string {
		forms := []string{"%d/s burst 4", "fixed-window %d/s", "sliding-window %d/s", "30/s burst 4 and fixed-window %d/s"}
		return fmt.Sprintf(forms[random.IntN(len(forms))], 5+random.IntN(20))
	}
	s.policy = "10/s burst 4"
	audited, b, c, users, tenants := limiter(s.policy), limiter(text()), limiter(text()), table(text()), table(text())
	joint := func(gates ...pawl.Gate) pawl.Gate {
		parts, exclusive := []pawl.Part(nil), random.IntN(2) == 0
		for _, g := range gates {
			parts = append(parts, pawl.Part{Gate: g, Exclusive: exclusive})
		}
		return check.Must(pawl.Join(parts...))
	}
	user, tenant := pawl.KeyedGate(users), byTenant(tenants)
	const onAudited = 5
	gates := []pawl.Gate{
		audited, joint(audited, b), joint(user, audited), joint(c, audited, tenant), hidden(joint(user, audited)),
		b, user, joint(b, c), joint(user, tenant), joint(tenant, b),
	}
	e, queues := s.executor(executor.Config{Workers: 1 + random.IntN(6)}), []*executor.Queue(nil)
	for i := range 2 * len(gates) {
		queues = append(queues, check.Must(e.NewQueue(executor.QueueConfig{Gate: gates[i/2], Concurrency: random.IntN(3)})))
	}
	var waiting atomic.Int64
	inUse := random.Perm(len(gates))[:1+random.IntN(4)]
	for range 60 {
		s.sleep(time.Duration(random.IntN(2)*random.IntN(100)) * ms)
		i, span := inUse[random.IntN(len(inUse))], time.Duration(random.IntN(2000))*ms
		r := pawl.Request{Key: fmt.Sprint(random.IntN(2), "/", random.IntN(2)), Cost: 1 + random.Int64N(4)}
		served := func() {
			if i < onAudited {
				s.used("", r.Cost)
			}
		}
		switch random.IntN(10) {
		case 0, 1:
			waiting.Add(1)
			s.running.Go(func() {
				check.Is(s, pawl.Wait(s.ctx, gates[i], r), nil)
				served()
				waiting.Add(-1)
			})
		case 2:
			s.running.Go(func() {
				start := time.Now()
				r.MaxWait = span
				if check.Must(pawl.Admit(s.ctx, gates[i], r)).Allowed {
					served()
				}
				between(s, "the time in Admit", time.Since(start), 0, span)
			})
		case 3:
			r.MaxWait = 5 * span
			if d := check.Must(gates[i].Decide(s.ctx, r)); d.Allowed {
				time.AfterFunc(d.Delay, served)
			}
		case 4:
			users.PauseUntil(r.Key, time.Now().Add(time.Hour))
			time.AfterFunc(span, func() { users.Resume(r.Key) })
		default:
			check.Must(queues[2*i+random.IntN(2)].Submit(func(context.Context) error {
				time.Sleep(span / 10)
				return nil
			}, executor.Key(r.Key), executor.Cost(r.Cost), executor.Priority(random.IntN(3))))
		}
	}
	s.sleep(10 * time.Minute)
	check.Same(s, "goroutines and tasks that are left, and drops", []int64{waiting.Load(), e.Stats().Pending, e.Stats().Dropped}, 0, 0, 0)
	for i, g := range gates {
		s.sleep(time.Second)
		check.Equal(s, "a decision of gate "+strconv.Itoa(i), check.Must(g.Decide(s.ctx, pawl.Request{Key: "0/0"})).Allowed, true)
	}
	s.keptTheLimit(0)
}

func TestUserWhoIsHeldUpLeavesTheTenantsLimitToOthers(t *testing.T) {
	for name, holdUp := range map[string]func(*pawl.Keyed[string]){
		"a pause": func(users *pawl.Keyed[string]) { users.PauseUntil("t/a", time.Now().Add(time.Hour)) },
		"a debt":  func(users *pawl.Keyed[string]) { users.Charge("t/a", 1e6) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				users := table("100/s")
				j := join(pawl.KeyedGate(users), byTenant(table("10/s burst 1")))
				s.loop(j, "a", pawl.Request{Key: "t/a"})
				s.loop(j, "b", pawl.Request{Key: "t/b"})
				s.sleep(1001 * ms)
				holdUp(users)
				before := s.tokens("b")
				s.sleep(10 * time.Second)
				check.Equal(s, "the other user's permits", s.tokens("b")-before, 100)
			})
		})
	}
}

func TestBookingIsNotPlacedBehindAPausedKey(t *testing.T) {
	play(t, func(s *scene) {
		users, global := table("1/s"), limiter("10/s burst 1")
		s.gate = join(pawl.KeyedGate(users), global)
		global.Allow()
		s.enter(s.ctx, "paused", 1)
		users.PauseUntil(key, time.Now().Add(time.Hour))
		check.Equal(s, "the booking's delay", global.Reserve(1, time.Second).Delay, 100*ms)
		s.sleep(time.Second)
		users.Resume(key)
		s.running.Wait()
		check.Same(s, "uses", s.uses, use{"paused", 1, time.Second})
	})
}

func TestJointGetsTurnsBesideOneBookerOnEachPart(t *testing.T) {
	play(t, func(s *scene) {
		parts := []pawl.Gate{pawl.KeyedGate(table("5/s burst 4")), limiter("8/s burst 4")}
		for _, g := range parts {
			s.running.Go(func() {
				for s.ctx.Err() == nil {
					d := check.Must(g.Decide(s.ctx, pawl.Request{Key: key, MaxWait: 5 * time.Second}))
					time.Sleep(d.Delay + d.RetryAfter)
				}
			})
			s.sleep(733 * ms)
		}
		s.loop(join(parts...), "joint", pawl.Request{Key: key})
		s.sleep(time.Minute)
		between(s, "the joint's permits", s.tokens(), 50, 150)
	})
}

func TestWaitOnOneOfManyKeysThatIsJustInTimeIsNotRefused(t *testing.T) {
	play(t, func(s *scene) {
		s.gate = join(pawl.KeyedGate(table(wide)), limiter("10/s burst 1"))
		s.drain()
		s.enter(s.ctx, "", 1)
		for i := range 40 {
			s.running.Go(func() { _ = s.waitOn(s.ctx, s.gate, "", pawl.Request{Key: strconv.Itoa(i / 2)}) })
			s.sleep(0)
		}
		d := check.Must(pawl.Admit(s.ctx, s.gate, pawl.Request{Key: key, MaxWait: 2200 * ms}))
		check.Equal(s, "admitted after 2.2 s", d.Allowed && s.elapsed() == 2200*ms, true)
	})
}

func TestHopelessWaitOnOneOfManyKeysFailsAtOnce(t *testing.T) {
	for users, want := range map[string][]int64{"100/s": {31, 169}, "1/min burst 1": {10, 190}} {
		play(t, func(s *scene) {
			j := join(pawl.KeyedGate(table(users)), limiter("10/s burst 1"))
			for i := range 200 {
				s.running.Go(func() {
					d := check.Must(pawl.Admit(s.ctx, j, pawl.Request{Key: strconv.Itoa(i % 10), MaxWait: 3 * time.Second}))
					if d.Allowed || s.elapsed() == 0 {
						s.used(fmt.Sprint(d.Allowed), 1)
					}
				})
				s.sleep(0)
			}
			s.running.Wait()
			check.Same(s, "admitted, and refused at once", []int64{s.tokens("true"), s.tokens("false")}, want...)
		})
	}
}

func TestLongestPauseCanBeLifted(t *testing.T) {
	for _, years := range []int{100, 250, 7000} {
		eachGate(t, isLocal, []string{"3/s burst 4", "30/s burst 4 and fixed-window 7/s"}, func(s *scene) {
			s.controls.PauseUntil(time.Now().AddDate(years, 0, 0))
			s.submit(s.queue(executor.QueueConfig{}), "", 1, 0)
			for range 8 {
				s.enter(s.ctx, "", 1)
			}
			s.controls.Resume()
			s.sleep(time.Minute)
			check.Equal(s, "served", s.tokens(), 9)
		})
	}
}

func TestLostBookingOfAWaiterLeavesThatOfAWriter(t *testing.T) {
	play(t, func(s *scene) {
		l := limiter("10/s")
		s.gate = l
		s.drain()
		s.enter(s.ctx, "waiter", 5)
		s.running.Go(func() {
			s.used("writer", int64(check.Must(pawl.NewWriter(s.ctx, io.Discard, l).Write(make([]byte, 3)))))
		})
		s.sleep(0)
		l.Reserve(1, time.Minute)
		l.Reserve(1, time.Minute)
		l.PauseUntil(time.Now().Add(600 * ms))
		s.sleep(time.Minute)
		check.Same(s, "tokens", []int64{s.tokens("waiter"), s.tokens("writer")}, 5, 3)
	})
}
