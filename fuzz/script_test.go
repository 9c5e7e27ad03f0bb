package fuzz

import (
	"math/bits"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/pawl/pawl/internal/check"
)

// script deals out a fuzz input as choices. Once it is spent, every choice is the first.
type script []byte

func (s *script) more() bool { return len(*s) > 0 }

// below returns a number from 0 to n-1.
func (s *script) below(n int64) int64 {
	var value uint64
	for rest := n - 1; rest > 0 && s.more(); rest >>= 8 {
		value, *s = value<<8|uint64((*s)[0]), (*s)[1:]
	}
	return int64(value % uint64(n))
}

// scaled returns a number from 1 to most, with every order of magnitude as likely as any other.
func (s *script) scaled(most int64) int64 {
	return 1 + s.below(max(most>>s.below(int64(bits.Len64(uint64(most)))), 1))
}

func oneOf[T any](s *script, choices ...T) T { return choices[s.below(int64(len(choices)))] }

// play runs a target in a synctest bubble, on seeded scripts and on whatever the fuzzer finds.
func play(f *testing.F, target func(*testing.T, *script)) {
	random := rand.NewChaCha8([32]byte{})
	for range 150 {
		seed := make([]byte, 400)
		check.Must(random.Read(seed))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		s := script(input[:min(len(input), 2000)])
		synctest.Test(t, func(t *testing.T) { target(t, &s) })
	})
}
