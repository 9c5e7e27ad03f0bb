package pawlredis_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
)

// The client here can reach no server, so the node keeps to its own share of the limit. examples/fleet uses a real one.
func ExampleFallBack() {
	client := redis.NewClient(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the network is down")
	}})
	share, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerHour(1), 1))
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := pawlredis.New(client, "api", pawl.GCRA(pawl.PerHour(4), 4), pawlredis.FallBack(pawl.KeyedGate(share)))
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		d, err := limiter.Decide(context.Background(), pawl.Request{Key: "ann"})
		fmt.Println(d.Allowed, err)
	}
	fmt.Println(errors.Join(limiter.Close(), client.Close()))
	// Output:
	// true <nil>
	// false <nil>
	// <nil>
}
