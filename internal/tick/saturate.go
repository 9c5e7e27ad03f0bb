package tick

import (
	"math"
	"math/bits"
	"time"
)

// Mul returns a*b, or MaxInt64 if that is less. Two such results add without wrapping.
func Mul(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	if high != 0 {
		return math.MaxInt64
	}
	return min(low, math.MaxInt64)
}

// MulDivUp returns a*b/c rounded up, or MaxInt64 if that is less.
func MulDivUp(a, b, c uint64) uint64 {
	high, low := bits.Mul64(a, b)
	if high >= c {
		return math.MaxInt64
	}
	quotient, rest := bits.Div64(high, low, c)
	return min(quotient, math.MaxInt64-min(rest, 1)) + min(rest, 1)
}

// MulDiv returns a*b/c rounded down. One of a and b must be at most c.
func MulDiv(a, b, c uint64) uint64 {
	high, low := bits.Mul64(a, b)
	quotient, _ := bits.Div64(high, low, c)
	return quotient
}

// Duration converts nanoseconds, giving Never for what does not fit.
func Duration(nanos uint64) time.Duration {
	return time.Duration(min(nanos, math.MaxInt64))
}

// Add returns the time d after at, or Never if that does not fit. Neither may be negative.
func Add(at, d time.Duration) time.Duration {
	return Duration(uint64(at) + uint64(d))
}

// Sum adds two amounts of tokens, up to MaxInt64. At most one of them is negative.
func Sum(a, b int64) int64 {
	if a > 0 && b > math.MaxInt64-a {
		return math.MaxInt64
	}
	return a + b
}

// GCD returns the greatest common divisor.
func GCD(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
