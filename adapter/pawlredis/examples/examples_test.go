//go:build unix

package examples_test

import (
	"testing"

	"github.com/pawl/pawl/internal/testkit/program"
	"github.com/pawl/pawl/internal/testkit/redisserver"
)

func TestEveryProgramRuns(t *testing.T) {
	for name, want := range map[string]string{
		"fleet":    `(node \d: +[1-9]\d* of +\d+ passed\n){4}$`,
		"gateway":  `acme/bob +5 of 30 served.*\n.*30 of 30 served; "acme" has 965 calls left`,
		"modelapi": `used 250\n429 over the limit on credit\ncredit left: 1000\n$`,
		"prompts":  `(?s)(worker \d: 200 answers.*){3}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			program.Run(t, name, []string{"-redis", redisserver.Start(t).Addr}, "", want)
		})
	}
}
