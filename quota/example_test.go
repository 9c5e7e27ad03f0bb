package quota_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/quota"
)

func Example() {
	ctx := context.Background()
	q, err := quota.New(quota.Config{Tiers: []quota.Tier{{Name: "free", Allowance: pawl.GCRA(pawl.PerHour(10), 10)}}})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 { // The second is a repeat, and counts for nothing.
		if err := q.TopUp(ctx, "ann", 100, "order-1"); err != nil {
			log.Fatal(err)
		}
	}
	d, err := q.Decide(ctx, pawl.Request{Key: "ann", Cost: 25})
	fmt.Println(d.Allowed, err)
	balance, err := q.Balance(ctx, "ann")
	fmt.Println(balance.Allowance, balance.Credit, err)
	// Output:
	// true <nil>
	// 0 85 <nil>
}
