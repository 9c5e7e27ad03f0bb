// Node uses a limit, a plan, a quota and leases as fast as it can, until its input ends. It counts what it is given in Redis.
// It builds against every release that has leases.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/quota"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, client, patient := context.Background(), redis.NewClient(&redis.Options{Addr: os.Args[1]}), pawlredis.Timeout(20*time.Second)
	exact := must(pawlredis.New(client, "exact", pawl.GCRA(pawl.PerSecond(400), 200), patient))
	prepaid := must(pawlredis.New(client, "prepaid", pawl.GCRA(pawl.PerSecond(400), 200), patient, pawlredis.Prepaid()))
	planned := must(pawl.WithPolicy(exact, must(pawl.ParsePolicy("sliding-window 200/s and 400/s"))))
	accounts := must(quota.New(quota.Config{Tiers: []quota.Tier{{Name: "all"}}, Store: pawlredis.Store(client, "credit", patient)}))
	leases := must(pawlredis.NewLeases(client, "leases", 3, patient))
	must(0, accounts.TopUp(ctx, "credit", 2000, "once"))

	var stop atomic.Bool
	var loops sync.WaitGroup
	loop := func(step func()) {
		for range 2 {
			loops.Go(func() {
				for !stop.Load() {
					step()
					time.Sleep(2 * time.Millisecond)
				}
			})
		}
	}
	for key, g := range map[string]pawl.Gate{"exact": exact, "prepaid": prepaid, "planned": planned} {
		loop(func() {
			if must(g.Decide(ctx, pawl.Request{Key: key})).Allowed {
				must(client.Incr(ctx, key).Result())
			}
		})
	}
	loop(func() {
		if ticket := must(pawl.DecideAll(ctx, pawl.Check{Gate: accounts, Key: "credit", Cost: 1})); ticket.Allowed {
			must(client.Incr(ctx, "credit").Result())
		}
		time.Sleep(10 * time.Millisecond)
	})
	loop(func() {
		permit, err := leases.Admit(ctx, inflight.Request{})
		if errors.Is(err, inflight.ErrRefused) {
			return
		}
		must(0, err)
		defer permit.Done()
		if running := must(client.Incr(ctx, "running").Result()); running > 3 {
			log.Fatal(running, " are in flight")
		}
		time.Sleep(5 * time.Millisecond)
		must(client.Decr(ctx, "running").Result())
	})
	must(io.ReadAll(os.Stdin))
	stop.Store(true)
	loops.Wait()
	must(0, errors.Join(exact.Close(), prepaid.Close(), leases.Close()))
}
