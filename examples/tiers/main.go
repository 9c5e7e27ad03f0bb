// Tiers offers a service twice what it can take, and shows that regular traffic is shed while a VIP is served.
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/quota"
)

func main() {
	if err := overload(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func overload(ctx context.Context) error {
	q, err := quota.New(quota.Config{
		Shared:  pawl.GCRA(pawl.PerSecond(500), 100),
		Default: "regular",
		Tiers: []quota.Tier{
			{Name: "vip", Allowance: pawl.GCRA(pawl.PerSecond(300), 50)},
			{Name: "regular", Allowance: pawl.GCRA(pawl.PerSecond(10), 10), Headroom: 50},
		},
	})
	if err != nil {
		return err
	}
	if err := q.Move(ctx, "0", "vip"); err != nil {
		return err
	}

	asked, passed := map[string]int{}, map[string]int{}
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for i := range 2000 {
		<-ticker.C
		account, class := strconv.Itoa(i%200), "regular"
		if i%4 == 0 {
			account, class = "0", "vip"
		}
		d, err := q.Decide(ctx, pawl.Request{Key: account})
		if err != nil {
			return err
		}
		asked[class]++
		if d.Allowed {
			passed[class]++
		}
	}
	for _, class := range []string{"vip", "regular"} {
		fmt.Printf("%-8s %4d of %4d passed\n", class, passed[class], asked[class])
	}
	return nil
}
