// Prompts has three processes each send a batch of prompts, within limits on requests and on tokens that they share on Redis.
// A prompt is admitted on an estimate, and settled at its true cost. The program starts the three as copies of itself.
//
//	redis-server --bind 127.0.0.1 --port 7000 --save "" &
//	go run ./examples/prompts -redis 127.0.0.1:7000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/executor"
)

const processes, promptsEach, longestAnswer = 3, 200, 200

func main() {
	addresses := flag.String("redis", "", "the `address` of a server, or several of a cluster with commas between")
	worker := flag.Int("worker", 0, "the `number` of a worker, which the program gives its copies")
	flag.Parse()
	var err error
	switch {
	case *addresses == "":
		err = errors.New("-redis is missing: give the address of a server")
	case *worker == 0:
		err = runWorkers(*addresses)
	default:
		err = work(context.Background(), *worker, redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(*addresses, ",")}))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runWorkers(addresses string) (err error) {
	ends := make(chan error)
	for i := range processes {
		worker := exec.CommandContext(context.Background(), os.Args[0], "-redis", addresses, "-worker", strconv.Itoa(i+1))
		worker.Stdout, worker.Stderr = os.Stdout, os.Stderr
		go func() { ends <- worker.Run() }()
	}
	for range processes {
		err = errors.Join(err, <-ends)
	}
	return err
}

func work(ctx context.Context, number int, client redis.UniversalClient) error {
	requests, err1 := pawlredis.New(client, "model-requests", pawl.GCRA(pawl.PerSecond(300), 30))
	tokens, err2 := pawlredis.New(client, "model-tokens", pawl.GCRA(pawl.PerSecond(50_000), 20_000))
	gate, err3 := pawl.Join(pawl.Part{Gate: requests, Cost: 1}, pawl.Part{Gate: tokens})
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	prompts := make([]string, promptsEach)
	for i := range prompts {
		prompts[i] = strings.Repeat("why ", 20+i)
	}
	var used atomic.Int64
	start := time.Now()
	answers, err := executor.Map(ctx, prompts, func(ctx context.Context, prompt string) (string, error) {
		answer, cost, err := ask(prompt)
		used.Add(cost)
		return answer, errors.Join(err, executor.Settle(ctx, cost))
	}, executor.MapConfig{
		Gate:  gate,
		Cost:  func(i int) int64 { return int64(len(prompts[i])/4 + longestAnswer) },
		Retry: executor.Backoff{Attempts: 10},
		Progress: func(done int) {
			if done%50 == 0 {
				fmt.Fprintf(os.Stderr, "worker %d [%-20s]\n", number, strings.Repeat("#", 20*done/len(prompts)))
			}
		},
	})
	fmt.Printf("worker %d: %d answers, %d tokens, %.1f s\n", number, len(answers), used.Load(), time.Since(start).Seconds())
	return errors.Join(err, requests.Close(), tokens.Close(), client.Close())
}

// ask stands in for the call of a model. The example of the same name in pawl's own module makes a real one.
func ask(prompt string) (answer string, tokens int64, err error) {
	time.Sleep(50*time.Millisecond + rand.N(100*time.Millisecond))
	if rand.N(100) == 0 {
		return "", 0, errors.New("overloaded")
	}
	return "Because.", int64(len(prompt)/4) + rand.Int64N(longestAnswer), nil
}
