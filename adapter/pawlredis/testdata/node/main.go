// Node is one node of a fleet, which TestLongFirstReleaseSharesKeys builds against the first release.
// Each line of its input is a request, "NAME;POLICY;KEY", and it answers "true" or "false". The policy "quota" asks a quota.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/quota"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	client := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Split(lines.Text(), ";")
		var gate pawl.Gate
		if words[1] == "quota" {
			gate = must(quota.New(quota.Config{Default: "regular", Store: pawlredis.Store(client, words[0]), Tiers: []quota.Tier{
				{Name: "vip", Allowance: pawl.GCRA(pawl.PerHour(100), 100)}, {Name: "regular", Allowance: pawl.GCRA(pawl.PerHour(10), 10)},
			}}))
		} else {
			gate = must(pawlredis.New(client, words[0], must(pawl.ParsePolicy(words[1]))))
		}
		fmt.Println(must(gate.Decide(context.Background(), pawl.Request{Key: words[2]})).Allowed)
	}
}
