// Package choice deals out a fuzz input as choices.
package choice

import (
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// Script is what is left of an input. Once it is spent, every choice is the first.
type Script []byte

// More reports whether any input is left.
func (s *Script) More() bool { return len(*s) > 0 }

// Below returns a number from 0 to n-1.
func (s *Script) Below(n int64) int64 {
	var value uint64
	for rest := n - 1; rest > 0 && s.More(); rest >>= 8 {
		value, *s = value<<8|uint64((*s)[0]), (*s)[1:]
	}
	return int64(value % uint64(n))
}

// Scaled returns a number from 1 to most, with every order of magnitude as likely as any other.
func (s *Script) Scaled(most int64) int64 {
	return 1 + s.Below(max(most>>s.Below(int64(bits.Len64(uint64(most)))), 1))
}

// OneOf returns one of the choices.
func OneOf[T any](s *Script, choices ...T) T { return choices[s.Below(int64(len(choices)))] }

// Fuzz runs a target on seeded scripts, and on whatever the fuzzer finds.
func Fuzz(f *testing.F, target func(*testing.T, *Script)) {
	random := rand.NewChaCha8([32]byte{})
	for range check.Size(150) {
		seed := make([]byte, 400)
		check.Must(random.Read(seed))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) { target(t, new(Script(input[:min(len(input), 2000)]))) })
}
