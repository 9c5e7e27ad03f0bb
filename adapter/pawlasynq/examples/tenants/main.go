// Tenants has asynq send the mails of two tenants, each at 20 a second. The small one does not wait for the large one's backlog.
// Any number of processes could do this work, as the limit is on Redis too.
//
//	redis-server --bind 127.0.0.1 --port 7000 --save "" &
//	go run ./examples/tenants -redis 127.0.0.1:7000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlasynq"
	"github.com/pawl/pawl/adapter/pawlredis"
)

func main() {
	address := flag.String("redis", "", "the `address` of a server")
	flag.Parse()
	if *address == "" {
		log.Fatal("-redis is missing: give the address of a server")
	}
	if err := run(redis.NewClient(&redis.Options{Addr: *address})); err != nil {
		log.Fatal(err)
	}
}

func run(client *redis.Client) error {
	left := map[string]int{"large": 100, "small": 5}
	for _, tenant := range []string{"large", "small"} {
		for range left[tenant] {
			if _, err := asynq.NewClientFromRedisClient(client).Enqueue(asynq.NewTask("mail", []byte(tenant))); err != nil {
				return err
			}
		}
	}

	mails, err := pawlredis.New(client, "mails", pawl.GCRA(pawl.PerSecond(20), 20))
	if err != nil {
		return err
	}
	server, err := pawlasynq.NewServer(client, asynq.Config{Concurrency: 10, LogLevel: asynq.WarnLevel},
		func(_ context.Context, task *asynq.Task) ([]pawl.Check, error) {
			return []pawl.Check{{Gate: mails, Key: string(task.Payload())}}, nil
		})
	if err != nil {
		return err
	}
	sent, start := make(chan string), time.Now()
	if err := server.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		sent <- string(task.Payload())
		return nil
	})); err != nil {
		return err
	}

	for left["large"]+left["small"] > 0 {
		tenant := <-sent
		left[tenant]--
		if left[tenant] == 0 {
			fmt.Printf("%s is done after %.1f s\n", tenant, time.Since(start).Seconds())
		}
	}
	server.Shutdown()
	return errors.Join(mails.Close(), client.Close())
}
