package pawl_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"strings"
	"time"

	"github.com/pawl/pawl"
)

func ExampleLimiter() {
	limiter, err := pawl.New(pawl.GCRA(pawl.PerMinute(1), 2))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Allow(), limiter.Allow(), limiter.Allow())
	fmt.Println(limiter.Peek().RetryAfter.Round(time.Minute))
	// Output:
	// true true false
	// 1m0s
}

func ExampleLimiter_Take() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 10))
	d := limiter.Take(8)
	fmt.Println("allowed:", d.Allowed, "remaining:", d.Remaining)
	d = limiter.Take(5)
	fmt.Println("allowed:", d.Allowed, "retry after:", d.RetryAfter.Round(time.Hour))
	d = limiter.Take(11)
	fmt.Println("allowed:", d.Allowed, "never:", d.Never)
	// Output:
	// allowed: true remaining: 2
	// allowed: false retry after: 3h0m0s
	// allowed: false never: true
}

func ExampleLimiter_Wait() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 1))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println(limiter.Wait(ctx))
	// The next token is an hour away, so this fails at once.
	fmt.Println(errors.Is(limiter.Wait(ctx), context.DeadlineExceeded))
	// Output:
	// <nil>
	// true
}

func ExampleLimiter_Reserve() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 1))
	limiter.Allow()
	booking := limiter.Reserve(1, 2*time.Hour)
	fmt.Println(booking.Allowed, "after", booking.Delay.Round(time.Hour))
	booking.Cancel() // The permit is not needed after all.
	fmt.Println("the next is after", limiter.Peek().RetryAfter.Round(time.Hour))
	// Output:
	// true after 1h0m0s
	// the next is after 1h0m0s
}

// A refusal has no Delay. Where one number must say when to act, as for a work queue, it stands for never.
func ExampleLimiter_Reserve_delay() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerSecond(0), 1))
	for range 2 {
		delay := time.Duration(math.MaxInt64)
		if r := limiter.Reserve(1, math.MaxInt64); r.Allowed {
			delay = r.Delay
		}
		fmt.Println(delay)
	}
	// Output:
	// 0s
	// 2562047h47m16.854775807s
}

func ExampleLimiter_Charge() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 10))
	limiter.Charge(12) // The work is done already, and cost more than was there.
	fmt.Println(limiter.Peek().RetryAfter.Round(time.Hour))
	limiter.Refund(5)
	fmt.Println(limiter.Peek().Remaining)
	// Output:
	// 3h0m0s
	// 3
}

func ExampleLimiter_SetPolicy() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 10))
	limiter.Take(4)
	if err := limiter.SetPolicy(pawl.GCRA(pawl.PerHour(2), 100)); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Peek().Remaining) // The four tokens are still in use.
	// Output: 96
}

func ExampleAll() {
	policy := pawl.All(pawl.GCRA(pawl.PerSecond(10), 20), pawl.FixedWindow(pawl.PerHour(1000)))
	fmt.Println(policy)
	fmt.Println(policy.Limit())
	// Output:
	// 10/s burst 20 and fixed-window 1000/h
	// 20
}

func ExamplePolicy_Validate() {
	fmt.Println(pawl.GCRA(pawl.PerSecond(10), 0).Validate())
	// Output: pawl: invalid policy: gcra: burst is 0, want at least 1
}

func ExampleAdmit() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerSecond(100), 1))
	for range 3 {
		// Each request is held for 10 ms, rather than refused.
		d, err := pawl.Admit(context.Background(), limiter, pawl.Request{MaxWait: time.Minute})
		fmt.Println(d.Allowed, err)
	}
	// Output:
	// true <nil>
	// true <nil>
	// true <nil>
}

func ExampleNewReader() {
	bandwidth, _ := pawl.New(pawl.GCRA(pawl.PerSecond(1000), 4)) // A token is a byte.
	if _, err := io.Copy(os.Stdout, pawl.NewReader(context.Background(), strings.NewReader("four bytes at a time"), bandwidth)); err != nil {
		log.Fatal(err)
	}
	// Output: four bytes at a time
}

func ExampleKeyedGate() {
	users, _ := pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 5))
	gate := pawl.KeyedGate(users)
	for _, user := range []string{"ann", "ann", "bob"} {
		d, err := gate.Decide(context.Background(), pawl.Request{Key: user, Cost: 3})
		fmt.Println(user, d.Allowed, err)
	}
	// Output:
	// ann true <nil>
	// ann false <nil>
	// bob true <nil>
}

func ExampleKeyed() {
	clients, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 1))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(clients.Allow("ann"), clients.Allow("ann"), clients.Allow("bob"))
	// Output: true false true
}

func ExampleKeyed_AllowBatch() {
	clients, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 1))
	if err != nil {
		log.Fatal(err)
	}
	allowed := make([]bool, 3)
	clients.AllowBatch([]string{"192.0.2.1", "192.0.2.2", "192.0.2.1"}, allowed)
	fmt.Println(allowed, clients.Len())
	// Output: [true true false] 2
}

func ExampleParsePolicy() {
	fmt.Println(pawl.ParsePolicy("0.5 per Second, burst=20"))
	// Output: 1/2s burst 20 <nil>
}

func ExampleWaitAll() {
	ctx := context.Background()
	requests, _ := pawl.New(pawl.GCRA(pawl.PerHour(10), 10))
	tokens, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 5000))
	ticket, err := pawl.WaitAll(ctx, pawl.Check{Gate: requests}, pawl.Check{Gate: tokens, Cost: 2000})
	if err != nil {
		log.Fatal(err)
	}
	// The work turns out to have cost less than its estimate.
	if err := ticket.Settle(ctx, 1, 300); err != nil {
		log.Fatal(err)
	}
	fmt.Println(requests.Peek().Remaining, tokens.Peek().Remaining)
	// Output: 9 4700
}

func ExampleJoin() {
	requests, _ := pawl.New(pawl.GCRA(pawl.PerHour(10), 10))
	tokens, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 5000))
	api, err := pawl.Join(pawl.Part{Gate: requests, Cost: 1, Exclusive: true}, pawl.Part{Gate: tokens, Exclusive: true})
	if err != nil {
		log.Fatal(err)
	}
	if err := pawl.Wait(context.Background(), api, pawl.Request{Cost: 300}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(requests.Peek().Remaining, tokens.Peek().Remaining)
	// Output: 9 4700
}

func ExampleWrap() {
	users, _ := pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 1))
	gate := pawl.Wrap(pawl.KeyedGate(users), pawl.Hooks{
		Key:     strings.ToLower,
		Observe: func(_ context.Context, r pawl.Request, d pawl.Decision, _ error) { fmt.Println(r.Key, d.Allowed) },
	})
	for _, user := range []string{"Root", "ROOT"} {
		_, _ = gate.Decide(context.Background(), pawl.Request{Key: user})
	}
	// Output:
	// root true
	// root false
}

func ExampleLimiter_Resume() {
	limiter, _ := pawl.New(pawl.GCRA(pawl.PerSecond(10), 1))
	limiter.PauseUntil(time.Now().AddDate(100, 0, 0))
	fmt.Println(limiter.Allow())
	limiter.Resume()
	fmt.Println(limiter.Allow())
	// Output:
	// false
	// true
}
