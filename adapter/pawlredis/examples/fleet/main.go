// Fleet has several nodes with uneven appetites share one limit, and shows what each of them got.
// A node here is a goroutine with a client and a limiter of its own, as a process would have.
//
//	redis-server --bind 127.0.0.1 --port 7000 --save "" &
//	go run ./examples/fleet -redis 127.0.0.1:7000 -prepaid
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
)

const nodes, span = 4, 3 * time.Second

func main() {
	policy := pawl.GCRA(pawl.PerSecond(500), 500)
	flag.Var(&policy, "limit", "the `policy` that the nodes share")
	addresses := flag.String("redis", "", "the `address` of a server, or several of a cluster with commas between")
	prepaid := flag.Bool("prepaid", false, "buy permits in blocks")
	flag.Parse()
	if *addresses == "" {
		log.Fatal("-redis is missing: give the address of a server")
	}
	var opts []pawlredis.Option
	if *prepaid {
		opts = append(opts, pawlredis.Prepaid())
	}

	fmt.Printf("%d nodes share %v for %v\n", nodes, policy, span)
	var fleet sync.WaitGroup
	for i := range nodes {
		fleet.Go(func() {
			client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(*addresses, ",")})
			limiter, err := pawlredis.New(client, "fleet-example", policy, opts...)
			if err != nil {
				log.Fatal(err)
			}
			asked, passed, err := offer(limiter, time.Millisecond<<i)
			if err := errors.Join(err, limiter.Close(), client.Close()); err != nil {
				log.Fatal(err)
			}
			fmt.Printf("node %d: %4d of %4d passed\n", i+1, passed, asked)
		})
	}
	fleet.Wait()
}

func offer(gate pawl.Gate, gap time.Duration) (asked, passed int, err error) {
	for start := time.Now(); time.Since(start) < span; time.Sleep(gap) {
		d, err := gate.Decide(context.Background(), pawl.Request{Key: "customer"})
		if err != nil {
			return asked, passed, err
		}
		asked++
		if d.Allowed {
			passed++
		}
	}
	return asked, passed, nil
}
