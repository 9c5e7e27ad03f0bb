// Perclient limits each client separately. It reads one client name from each line of its input, and says who was refused.
//
//	printf 'ann\nann\nbob\nann\n' | go run ./examples/perclient -limit "2/min"
package main

import (
	"bufio"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/pawl/pawl"
)

func main() {
	policy := pawl.GCRA(pawl.PerMinute(2), 2)
	flag.Var(&policy, "limit", "the `policy` for each client")
	flag.Parse()
	clients, err := pawl.NewKeyed[string](policy, pawl.MaxKeys(1_000_000))
	if err != nil {
		log.Fatal(err)
	}
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		if d := clients.Take(lines.Text(), 1); d.Allowed {
			fmt.Printf("%q passes, with %d left\n", lines.Text(), d.Remaining)
		} else {
			fmt.Printf("%q must wait %v\n", lines.Text(), d.RetryAfter.Round(time.Millisecond))
		}
	}
	if err := lines.Err(); err != nil {
		log.Fatal(err)
	}
}
