package pawlredis

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/pawl/pawl"
)

// The scripts take and give little-endian doubles, which they unpack in one call and without rounding.

// maxExact is the greatest whole number that a double holds along with all below it.
const maxExact = 1<<53 - 1

func pack(to []byte, numbers ...float64) []byte {
	for _, number := range numbers {
		to = binary.LittleEndian.AppendUint64(to, math.Float64bits(number))
	}
	return to
}

// numberAt returns one number of a reply, or math.MaxInt64 for one that is too large to be exact.
func numberAt(reply string, index int) int64 {
	if number := math.Float64frombits(binary.LittleEndian.Uint64([]byte(reply[8*index:][:8]))); number <= maxExact {
		return int64(number)
	}
	return math.MaxInt64
}

// amount gives tokens as a script takes them: above every limit if they are too many to count.
func amount(n int64) float64 {
	if n > maxExact {
		return math.Inf(1)
	}
	return float64(n)
}

func microsUp(d time.Duration) int64 { return d.Microseconds() + int64(min(d%time.Microsecond, 1)) }

type verb uint8

const (
	verbTake verb = iota + 1
	verbPeek
	verbCharge // Or, with a negative amount, refund.
	verbPause
	verbReset
)

// op is one request to limiter.lua.
type op struct {
	verb verb
	// n is tokens, or the microseconds of a pause.
	n       int64
	maxWait time.Duration
	// headroom is the tokens that a take must leave.
	headroom int64
	// A take that passes at once also buys up to want tokens, as the block with this ID.
	want, block int64
	// Before the verb, the block with the ID returned is taken back, with its unspent tokens.
	returned, unspent int64
}

func (o *op) pack() []byte {
	return pack(make([]byte, 0, 64), float64(o.verb), amount(o.n), float64(max(o.maxWait, 0).Microseconds()),
		float64(o.headroom), float64(o.want), float64(o.block), float64(o.returned), float64(o.unspent))
}

// The verdicts of the scripts.
const (
	verdictAllowed = iota + 1
	verdictRefused
	verdictNever
	verdictOtherAmount
	verdictTooMuch
)

// decisionOf reads what every answer starts with: the verdict, its wait, the tokens that remain, and the wait until a reset.
func decisionOf(reply string, limit int64) pawl.Decision {
	d := pawl.Decision{Limit: limit, Remaining: numberAt(reply, 2)}
	switch wait := time.Duration(numberAt(reply, 1)) * time.Microsecond; numberAt(reply, 0) {
	case verdictAllowed:
		d.Allowed, d.Delay = true, wait
	case verdictRefused:
		d.RetryAfter = wait
	default:
		d.Never = true
	}
	if reset := numberAt(reply, 3); reset <= maxExact {
		d.ResetAfter = time.Duration(reset) * time.Microsecond
	}
	return d
}

// boughtOf reads the last number of an answer of limiter.lua.
func boughtOf(reply string) int64 { return numberAt(reply, 4) }
