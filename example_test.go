package pawl_test

import (
	"context"
	"fmt"
	"log"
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

func ExampleKeyed() {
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

func ExampleJoin() {
	requests, _ := pawl.New(pawl.GCRA(pawl.PerHour(10), 10))
	tokens, _ := pawl.New(pawl.GCRA(pawl.PerHour(1), 5000))
	api, err := pawl.Join(pawl.Part{Gate: requests, Cost: 1, Exclusive: true}, pawl.Part{Gate: tokens, Exclusive: true})
	if err != nil {
		log.Fatal(err)
	}
	estimate := pawl.Request{Cost: 2000}
	if err := pawl.Wait(context.Background(), api, estimate); err != nil {
		log.Fatal(err)
	}
	if err := api.Settle(estimate, 300); err != nil {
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
