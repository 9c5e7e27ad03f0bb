package examples_test

import (
	"os"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/program"
)

// runs has the arguments and input of each program, and what it must print. None of that depends on the machine's speed.
var runs = map[string]struct{ args, input, want string }{
	"crawler":   {want: `\n[12]\d pages fetched`},
	"gateway":   {want: `acme/bob +5 of 30 served.*\n.*30 of 30 served; "acme" has 965 calls left(?s:.*)acme/bob was refused 25`},
	"idle":      {args: "-connections 1000", want: ` ([5-9]\d\d|1000) closed +\d+ MB\n$`},
	"modelapi":  {want: `used 250\n429 over the limit on credit\ncredit left: 1000\n$`},
	"overload":  {args: "-for 1s", want: `without a limit: +\d+ served.*\nwith one: +\d+ served.*\nthe limit that it found: [1-9]`},
	"pace":      {args: "-tasks 5000", want: `ran 5000 and dropped 0`},
	"perclient": {args: "-limit 2/hour", input: "ann\nann\nbob\nann\n", want: `^"ann" passes, with 1 left\n"ann" passes, with 0 left\n"bob" passes, with 1 left\n"ann" must wait`},
	"prompts":   {args: "-prompts 600", want: `600 answers, \d\d? refusals\n$`},
	"reminders": {want: `^cancelled: true\nto ann: call now\nstopped, with 1 saved\nto bob: the oven is hot\n$`},
	"tiers":     {want: `vip +500 of  500 passed\nregular +\d+ of 1500 passed`},
	"webhooks":  {want: `after the restart(\n.* has \[1 2 3 4 5\]){4}\n$`},
}

func TestEveryProgramRuns(t *testing.T) {
	for _, entry := range check.Must(os.ReadDir(".")) {
		if !entry.IsDir() {
			continue
		}
		t.Run(entry.Name(), func(t *testing.T) {
			t.Parallel()
			run, ok := runs[entry.Name()]
			if !ok {
				t.Fatal("add the program to runs")
			}
			program.Run(t, entry.Name(), strings.Fields(run.args), run.input, run.want)
		})
	}
}
