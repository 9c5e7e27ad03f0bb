//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// meter records the use of a limit that is a bucket.
type meter struct {
	perSecond, burst int64

	mu   sync.Mutex
	uses []use
}

type use struct {
	at     time.Time
	tokens int64
}

func (m *meter) policy() pawl.Policy { return pawl.GCRA(pawl.PerSecond(m.perSecond), m.burst) }

func (m *meter) add(tokens int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.uses = append(m.uses, use{time.Now(), tokens})
}

// audit fails if any span has had more than the limit, and returns the share of it that was used in all.
// A permit can take as long as lag to reach its caller.
func (m *meter) audit(t *testing.T, span, lag time.Duration) (share float64) {
	t.Helper()
	var total, level int64 // The level is in billionths of a token.
	for i, u := range m.uses {
		level = max(level-int64(u.at.Sub(m.uses[max(i-1, 0)].at))*m.perSecond, 0) + u.tokens*1e9
		if level > m.burst*1e9+int64(lag)*m.perSecond {
			t.Fatalf("%v is exceeded by %g tokens after %v", m.policy(), float64(level)/1e9-float64(m.burst), u.at.Sub(m.uses[0].at))
		}
		total += u.tokens
	}
	return float64(total) / (float64(m.burst) + float64(m.perSecond)*span.Seconds())
}

// until returns a context that is cancelled, and so has no deadline that a line could foresee.
func until(parent context.Context, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(parent)
	time.AfterFunc(d, cancel)
	return ctx
}

func TestCallersWhoOverestimateAndSettleUseTheTokenLimit(t *testing.T) {
	s := newStage(t)
	for _, c := range []struct {
		burst     int64
		roundTrip time.Duration
	}{{60_000, 2 * ms}, {20_000, 20 * ms}} {
		s.bubble(t, func(t *testing.T, b *bridge) {
			const span = 10 * time.Minute
			b.roundTrip = c.roundTrip
			requests, tokens := &meter{perSecond: 10, burst: 20}, &meter{perSecond: 1000, burst: c.burst}
			var nodes [3][2]pawl.Gate
			for i := range nodes {
				nodes[i] = [2]pawl.Gate{b.limiter("requests", requests.policy()), b.limiter("tokens", tokens.policy())}
			}
			ctx, served := until(t.Context(), span), make([]int, 20)
			atOnce(len(served), func(i int) {
				node, random := nodes[i%3], rand.New(rand.NewPCG(1, uint64(i)))
				for ; ; served[i]++ {
					cost := 100 + random.Int64N(600)
					ticket, err := pawl.WaitAll(ctx, at(node[0], "api", 1), at(node[1], "api", 3*cost))
					if err != nil {
						check.Is(t, err, context.Canceled)
						return
					}
					requests.add(1)
					tokens.add(cost)
					time.Sleep(time.Duration(500+random.IntN(2000)) * ms)
					check.Is(t, ticket.Settle(t.Context(), 1, cost), nil)
				}
			})
			requests.audit(t, span, 0)
			whole := tokens.audit(t, span, 0)
			// The first minute spends the burst, less what is out on estimates, and says nothing of the rate.
			var steady int64
			for _, u := range tokens.uses {
				if u.at.Sub(b.start) >= time.Minute {
					steady += u.tokens
				}
			}
			share := float64(steady) / float64(tokens.perSecond) / (span - time.Minute).Seconds()
			t.Logf("%+v: %.1f%% of the rate, %.1f%% with the burst, %.1f calls for each request, %d to %d requests for each caller",
				c, 100*share, 100*whole, b.callsFor(len(tokens.uses)), slices.Min(served), slices.Max(served))
			if share < 0.97 || whole < 0.97 {
				t.Error("want 97%")
			}
		})
	}
}

// pairs are the ways to keep a limit of requests and one of tokens. Each returns the gates of one more node.
var pairs = map[string]func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate){
	"limiters": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		return func() (r, t pawl.Gate) { return b.limiter("requests", requests), b.limiter("tokens", tokens) }
	},
	"plans": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		return func() (r, t pawl.Gate) {
			return check.Must(pawl.WithPolicy(b.limiter("requests", policy("1/h")), requests)),
				check.Must(pawl.WithPolicyByKey(b.limiter("tokens", policy("1/h")), func(string) pawl.Policy { return tokens }))
		}
	},
	"wrappers of one limiter": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		return func() (r, t pawl.Gate) {
			l := b.limiter("both", requests)
			return prefixed(l, "requests/"), check.Must(pawl.WithPolicy(prefixed(l, "tokens/"), tokens))
		}
	},
	"an allowance": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		return func() (r, t pawl.Gate) {
			return b.limiter("requests", requests), b.quota(oneTier(tokens, pawl.Unlimited()))
		}
	},
	"a shared capacity": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		return func() (r, t pawl.Gate) {
			return b.limiter("requests", requests), prefixed(b.quota(oneTier(pawl.Unlimited(), tokens)), "account/")
		}
	},
	"local requests": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		local := check.Must(pawl.New(requests))
		return func() (r, t pawl.Gate) { return local, b.limiter("tokens", tokens) }
	},
	"local tokens": func(b *bridge, requests, tokens pawl.Policy) func() (r, t pawl.Gate) {
		local := pawl.KeyedGate(check.Must(pawl.NewKeyed[string](tokens)))
		return func() (r, t pawl.Gate) { return b.limiter("requests", requests), local }
	},
}

func prefixed(g pawl.Gate, prefix string) pawl.Gate {
	return pawl.Wrap(g, pawl.Hooks{Key: func(key string) string { return prefix + key }})
}

func oneTier(allowance, shared pawl.Policy) quota.Config {
	return quota.Config{Tiers: []quota.Tier{{Name: "a", Allowance: allowance}}, Shared: shared}
}

// waits are the ways to wait for a request and its tokens.
var waits = map[string]func(requests, tokens pawl.Gate) func(context.Context, int64) error{
	"WaitAll": func(requests, tokens pawl.Gate) func(context.Context, int64) error {
		return func(ctx context.Context, cost int64) error {
			return check.Error(pawl.WaitAll(ctx, at(requests, "k", 1), at(tokens, "k", cost)))
		}
	},
	"Join": func(requests, tokens pawl.Gate) func(context.Context, int64) error {
		joint := check.Must(pawl.Join(pawl.Part{Gate: requests, Cost: 1}, pawl.Part{Gate: tokens}))
		return func(ctx context.Context, cost int64) error {
			return pawl.Wait(ctx, joint, pawl.Request{Key: "k", Cost: cost})
		}
	},
}

// eachPair runs a test for each way to keep two limits and to wait for them. Each call of newNode returns the wait of one more node.
func eachPair(t *testing.T, s *stage, requests, tokens *meter, test func(t *testing.T, b *bridge, newNode func() func(context.Context, int64) error)) {
	for name, pair := range pairs {
		for verb, wait := range waits {
			t.Run(verb+" on "+name, func(t *testing.T) {
				s.bubble(t, func(t *testing.T, b *bridge) {
					requests.uses, tokens.uses = nil, nil
					gates := pair(b, requests.policy(), tokens.policy())
					test(t, b, func() func(context.Context, int64) error {
						wait := wait(gates())
						return func(ctx context.Context, cost int64) error {
							err := wait(ctx, cost)
							if err == nil {
								requests.add(1)
								tokens.add(cost)
							}
							return err
						}
					})
				})
			})
		}
	}
}

func TestOverloadedLayersUseTheBindingLimit(t *testing.T) {
	t.Parallel()
	// Costs average 10, and 100 callers come in a second.
	for binding, limits := range map[string][2]*meter{
		"requests": {{perSecond: 10, burst: 3}, {perSecond: 300, burst: 60}},
		"tokens":   {{perSecond: 30, burst: 6}, {perSecond: 100, burst: 40}},
	} {
		t.Run(binding, func(t *testing.T) {
			t.Parallel()
			eachPair(t, newStage(t), limits[0], limits[1], func(t *testing.T, b *bridge, newNode func() func(context.Context, int64) error) {
				const span = 4 * time.Second
				b.roundTrip = ms
				nodes, random := []func(context.Context, int64) error{newNode(), newNode()}, rand.New(rand.NewPCG(1, 2))
				all := until(t.Context(), span)
				var callers sync.WaitGroup
				for ; all.Err() == nil; time.Sleep(time.Duration(1+random.IntN(19)) * ms) {
					wait, cost, patience := nodes[random.IntN(2)], 1+random.Int64N(19), time.Duration(50+random.IntN(950))*ms
					ctx, cancel := context.WithTimeout(all, patience)
					if random.IntN(2) == 0 {
						ctx = until(all, patience)
					}
					callers.Go(func() {
						defer cancel()
						if err := wait(ctx, cost); err != nil && ctx.Err() == nil {
							check.Is(t, err, context.DeadlineExceeded)
						}
					})
				}
				callers.Wait()
				share := max(limits[0].audit(t, span, 3*b.roundTrip), limits[1].audit(t, span, 3*b.roundTrip))
				t.Logf("%.1f%% of the limit, %.1f calls for each permit", 100*share, b.callsFor(len(limits[0].uses)))
				if share < 0.95 {
					t.Error("want 95%")
				}
			})
		})
	}
}

func TestLargeCostGetsItsTurnAmongTheSmallOnesOfItsNode(t *testing.T) {
	s := newStage(t)
	type wait = func(ctx context.Context, requests, tokens pawl.Gate, cost int64) error
	both := func(ctx context.Context, requests, tokens pawl.Gate, cost int64) error {
		return waits["WaitAll"](requests, tokens)(ctx, cost)
	}
	direct := func(ctx context.Context, _, tokens pawl.Gate, cost int64) error {
		return pawl.Wait(ctx, tokens, pawl.Request{Key: "k", Cost: cost})
	}
	for name, pair := range pairs {
		for crowd, c := range map[string]struct{ small, large wait }{
			"all layered": {both, both}, "small ones direct": {direct, both}, "the large one direct": {both, direct},
		} {
			s.bubble(t, func(t *testing.T, b *bridge) {
				used := &meter{perSecond: 100, burst: 50}
				requests, tokens := pair(b, policy("100/s burst 10"), used.policy())()
				ctx, stop := context.WithCancel(until(t.Context(), 5*time.Second))
				atOnce(6, func(i int) {
					for cost := int64(3 + i); i > 0 && c.small(ctx, requests, tokens, cost) == nil; {
						used.add(cost)
					}
					if i == 0 {
						defer stop()
						time.Sleep(500 * ms)
						if c.large(ctx, requests, tokens, 50) == nil {
							used.add(50)
						}
					}
				})
				span := time.Since(b.start)
				if share := used.audit(t, span, 0); span > 1500*ms || share < 0.95 {
					t.Errorf("%s, %s: the large cost waited until %v, and %.1f%% of the tokens were used", name, crowd, span, 100*share)
				}
			})
		}
	}
}

func TestLargeCostGetsItsTurnAmongOtherNodes(t *testing.T) {
	t.Parallel()
	for name, requests := range map[string]*meter{"tokens bind": {perSecond: 200, burst: 20}, "both bind": {perSecond: 20, burst: 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tokens := &meter{perSecond: 100, burst: 50}
			eachPair(t, newStage(t), requests, tokens, func(t *testing.T, b *bridge, newNode func() func(context.Context, int64) error) {
				if strings.Contains(t.Name(), "an_allowance") || strings.Contains(t.Name(), "shared_capacity") {
					t.Skip("a quota does not book, and so promises no turn among other processes")
				}
				b.roundTrip = ms
				nodes := []func(context.Context, int64) error{newNode(), newNode(), newNode()}
				ctx, stop := context.WithCancel(until(t.Context(), 10*time.Second))
				atOnce(7, func(i int) {
					for asks := i > 0; asks; {
						asks = nodes[1+i%2](ctx, int64(2+i)) == nil
					}
					if i == 0 {
						defer stop()
						time.Sleep(500 * ms)
						for range 3 {
							check.Is(t, nodes[0](ctx, 50), nil)
						}
					}
				})
				span := time.Since(b.start)
				share := max(tokens.audit(t, span, 3*b.roundTrip), requests.audit(t, span, 3*b.roundTrip))
				t.Logf("the three took until %v, and %.1f%% of a limit was used", span, 100*share)
				if share < 0.75 { // Where both bind, each stands still at times for the other.
					t.Error("want 75%")
				}
			})
		})
	}
}

func peek(g pawl.Gate, key string) pawl.Decision { return check.Must(pawl.Peek(ctx, g, key)) }

func TestWaitAllFailsAtOnceAndChargesNothing(t *testing.T) {
	s := newStage(t)
	for name, pair := range pairs {
		for _, waiting := range []int{0, 2} {
			t.Run(fmt.Sprint(name, " behind ", waiting), func(t *testing.T) {
				s.bubble(t, func(t *testing.T, b *bridge) {
					requests, tokens := pair(b, policy("1/h burst 5"), policy("1/min burst 10"))()
					wait := func(ctx context.Context, r, n int64) (pawl.Ticket, error) {
						return pawl.WaitAll(ctx, at(requests, "k", r), at(tokens, "k", n))
					}
					check.Must(wait(t.Context(), 1, 7))
					ctx, cancel := context.WithCancel(t.Context())
					var callers sync.WaitGroup
					for range waiting {
						callers.Go(func() { check.Is(t, check.Error(wait(ctx, 1, 6)), context.Canceled) })
						synctest.Wait()
					}
					for refuser, costs := range [][2]int64{{6, 1}, {1, 11}} {
						ticket, err := wait(ctx, costs[0], costs[1])
						check.Is(t, err, pawl.ErrNever)
						check.Equal(t, "never, and the refuser", fmt.Sprint(ticket.Never, ticket.Refuser), fmt.Sprint(true, refuser))
						check.Is(t, ticket.Settle(ctx, 0, 0), pawl.ErrInvalid)
					}
					check.Is(t, check.Error(wait(ctx, 1, -1)), pawl.ErrNever)
					check.Is(t, check.Error(pawl.WaitAll(ctx, at(requests, "k", 1), at(tokens, "k", 1), at(tokens, "k", 1))), pawl.ErrInvalid)
					short, stop := context.WithTimeout(ctx, time.Minute)
					defer stop()
					ticket, err := wait(short, 1, 9)
					check.Is(t, err, context.DeadlineExceeded)
					check.Equal(t, "late: the refuser, and a wait of 6 minutes or more", fmt.Sprint(ticket.Refuser, ticket.RetryAfter >= 6*time.Minute), "1 true")
					cancel()
					check.Is(t, check.Error(wait(ctx, 1, 1)), context.Canceled)
					callers.Wait()
					check.Equal(t, "elapsed", time.Since(b.start), 0)
					check.Same(t, "left", []int64{peek(requests, "k").Remaining, peek(tokens, "k").Remaining}, 4, 3)
				})
			})
		}
	}
}

func TestTicketThatWasWaitedForSettles(t *testing.T) {
	s := newStage(t)
	for name, pair := range pairs {
		s.bubble(t, func(t *testing.T, b *bridge) {
			requests, tokens := pair(b, policy("1/h burst 5"), policy("1/s burst 10"))()
			take(tokens, "k", 10)
			ticket := check.Must(pawl.WaitAll(t.Context(), at(requests, "k", 1), at(tokens, "k", 8)))
			check.Equal(t, name+", elapsed", time.Since(b.start), 8*time.Second)
			check.Is(t, errors.Join(ticket.Settle(ctx, 0, 3), ticket.Settle(ctx, 1, 2)), nil)
			check.Is(t, ticket.Settle(ctx, 1, 0), pawl.ErrInvalid)
			check.Same(t, name+", left", []int64{peek(requests, "k").Remaining, peek(tokens, "k").Remaining}, 2, 6)
		})
	}
}

func TestWaitAllFollowsTheFailureMode(t *testing.T) {
	t.Parallel()
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	atOnce(3, func(i int) {
		kind, s := []string{"limiter", "plan", "quota"}[i], servers[i]
		client, fallBack := s.Client(&redis.Options{MaxRetries: -1, DialerRetries: 1}), check.Must(pawl.New(policy("1/h burst 10")))
		modes := map[string][]Option{"error": nil, "open": {FailOpen()}, "closed": {FailClosed()}, "fallback": {FallBack(fallBack)}}
		local, done := map[string]*pawl.Limiter{}, make(chan struct{})
		gates := map[string]pawl.Gate{}
		for mode, opts := range modes {
			opts = append(opts, OnError(func(error) {}), Timeout(20*time.Second))
			var g pawl.Gate = open(t, client, mode, policy("1/h burst 10"), opts...)
			switch kind {
			case "plan":
				g = under(g, "2/h burst 10")
			case "quota":
				config := oneTier(policy("1/h burst 10"), pawl.Unlimited())
				config.Store = Store(client, mode, opts...)
				g = check.Must(quota.New(config))
			}
			take(g, "k", 10)
			gates[mode], local[mode] = g, check.Must(pawl.New(policy("1/h burst 10")))
		}
		wait := func(ctx context.Context, mode string) error {
			ticket, err := pawl.WaitAll(ctx, at(local[mode], "", 1), at(gates[mode], "k", 4))
			if err == nil && !ticket.Degraded {
				return errors.New("the ticket is not degraded")
			}
			return err
		}
		// One caller of each mode is in line when the server dies, and one comes later.
		ctx, cancel := context.WithCancel(t.Context())
		for mode := range modes {
			go func() {
				err := wait(ctx, mode)
				switch mode {
				case "error":
					check.Mentions(t, err, "pawlredis")
					check.Mentions(t, wait(ctx, mode), "pawlredis")
				case "closed":
					check.Is(t, err, context.Canceled)
					short, stop := context.WithTimeout(t.Context(), 900*ms)
					defer stop()
					check.Is(t, wait(short, mode), context.DeadlineExceeded)
				default:
					check.Is(t, errors.Join(err, wait(ctx, mode)), nil)
				}
				done <- struct{}{}
			}()
		}
		time.Sleep(50 * ms)
		s.Kill()
		for range 3 {
			<-done
		}
		short, stop := context.WithTimeout(ctx, time.Minute)
		check.Is(t, wait(short, "fallback"), context.DeadlineExceeded)
		stop()
		cancel()
		<-done
		for mode, want := range map[string]int64{"error": 10, "open": 8, "closed": 10, "fallback": 8} {
			check.Equal(t, kind+", "+mode+", left to the local limit", local[mode].Peek().Remaining, want)
		}
	})
}
