package rules_test

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/rules"
)

func Example() {
	config, err := rules.Parse([]byte(`
limits:
  - name: user
    key: [user]
    policy: 1/hour
    overrides:
      - {when: {plan: pro}, policy: 1000/hour}
`))
	if err != nil {
		panic(err)
	}
	set, err := rules.New(config, rules.Options{})
	if err != nil {
		panic(err)
	}
	for _, plan := range []string{"free", "free", "pro"} {
		verdict, err := set.Decide(context.Background(), rules.Attributes{"user": "ann", "plan": plan})
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s: %v %q\n", plan, verdict.Allowed, verdict.Refuser)
		verdict.Done()
	}
	// Output:
	// free: true ""
	// free: false "user"
	// pro: true ""
}
