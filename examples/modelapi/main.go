// Modelapi keeps the calls to a model's API within two budgets, of requests and of tokens. A call's tokens are known only
// from its answer, so it books an estimate and settles afterwards. The API here is a stand-in on loopback.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
)

const calls, maxAnswer = 40, 400

var (
	requestPolicy = pawl.GCRA(pawl.PerMinute(1200), 5)
	tokenPolicy   = pawl.GCRA(pawl.PerMinute(300_000), 2000)
)

type usage struct{ Tokens int64 }

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(50 * time.Millisecond)
		_ = json.NewEncoder(w).Encode(usage{r.ContentLength/4 + rand.Int64N(maxAnswer)})
	}))
	defer api.Close()
	budget, err := newBudget()
	if err != nil {
		return err
	}

	prompts := make([]string, calls)
	for i := range prompts {
		prompts[i] = strings.Repeat("word", 10*(i+1))
	}
	start := time.Now()
	used, err := executor.Map(ctx, prompts, func(ctx context.Context, prompt string) (int64, error) {
		estimate := pawl.Request{Cost: int64(len(prompt))/4 + maxAnswer}
		if err := pawl.Wait(ctx, budget, estimate); err != nil {
			return 0, err
		}
		tokens, err := complete(ctx, api.URL, prompt)
		if err != nil {
			return 0, err // The call may have been billed, so the estimate stands.
		}
		fmt.Printf("%4.1fs booked %4d tokens, used %4d\n", time.Since(start).Seconds(), estimate.Cost, tokens)
		return tokens, budget.Settle(estimate, tokens)
	}, executor.MapConfig{Workers: 4})

	var total int64
	for _, tokens := range used {
		total += tokens
	}
	fmt.Printf("%d calls used %d tokens in %.1fs, within %v and %v\n", len(used), total, time.Since(start).Seconds(), requestPolicy, tokenPolicy)
	return err
}

func newBudget() (*pawl.Joint, error) {
	requests, err := pawl.New(requestPolicy)
	if err != nil {
		return nil, err
	}
	tokens, err := pawl.New(tokenPolicy)
	if err != nil {
		return nil, err
	}
	return pawl.Join(pawl.Part{Gate: requests, Cost: 1, Exclusive: true}, pawl.Part{Gate: tokens, Exclusive: true})
}

func complete(ctx context.Context, url, prompt string) (tokens int64, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(prompt))
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	var u usage
	err = errors.Join(json.NewDecoder(response.Body).Decode(&u), response.Body.Close())
	return u.Tokens, err
}
