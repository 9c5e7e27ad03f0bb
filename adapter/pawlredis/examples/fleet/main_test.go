//go:build unix

package main

import (
	"testing"

	"github.com/pawl/pawl/internal/testkit/program"
	"github.com/pawl/pawl/internal/testkit/redisserver"
)

func TestProgramRuns(t *testing.T) {
	program.Run(t, ".", []string{"-redis", redisserver.Start(t).Addr}, "", `(node \d: +[1-9]\d* of +\d+ passed\n){4}$`)
}
