package fuzz

import (
	"testing"
	"testing/synctest"

	"github.com/pawl/pawl/internal/testkit/choice"
)

type script = choice.Script

// play runs a target in a synctest bubble.
func play(f *testing.F, target func(*testing.T, *script)) {
	choice.Fuzz(f, func(t *testing.T, s *script) {
		synctest.Test(t, func(t *testing.T) { target(t, s) })
	})
}
