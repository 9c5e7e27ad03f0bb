package fuzz

import (
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/layered"
)

func FuzzLayers(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		layered.Play(t, *s, layered.Subject{Sleep: time.Sleep, NewGate: func(_ string, p pawl.Policy) pawl.Gate {
			return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p)))
		}})
	})
}
