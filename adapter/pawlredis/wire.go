package pawlredis

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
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
	verbGiveBack // Undoes a take, as far as its tokens cannot have been regained since.
)

// op is one request to limiter.lua.
type op struct {
	verb verb
	// n is tokens, or the microseconds of a pause. For a reset, it is 1 if the key may have tickets.
	n       int64
	maxWait time.Duration
	// A take that passes at once also buys up to want tokens, as the block with this ID.
	// A peek with a want looks only at the rule of that number, from 1 on.
	want, block int64
	// Before the verb, the block with the ID returned is taken back, with its unspent tokens.
	returned, unspent int64
	// takenAt is the server's time of the take that is given back.
	takenAt int64
}

func (o *op) pack() string {
	return string(pack(make([]byte, 0, 64), float64(o.verb), amount(o.n), float64(max(o.maxWait, 0).Microseconds()),
		float64(o.want), float64(o.block), float64(o.returned), float64(o.unspent), float64(o.takenAt)))
}

// undoTake is the batcher.Undo of limiter.lua. A booking cannot go back, as later ones have been placed behind it.
func undoTake(packed string, a batcher.Answer, calls int) string {
	if verb(numberAt(packed, 0)) != verbTake || numberAt(a.Text, verdictAt) != verdictAllowed || numberAt(a.Text, waitAt) > 0 {
		return ""
	}
	return giveBack(min(numberAt(packed, 1), maxTokens/int64(calls))*int64(calls), a)
}

// giveBack returns the op that undoes a take of n tokens, which has had the answer a.
func giveBack(n int64, a batcher.Answer) string {
	return (&op{verb: verbGiveBack, n: n, takenAt: numberAt(a.Text, timeAt)}).pack()
}

// The places of the numbers that every answer starts with.
const (
	verdictAt = iota
	// waitAt has the delay of an admission, or the wait before a retry.
	waitAt
	remainingAt
	resetAt
	// timeAt has the server's time.
	timeAt
	// contestedAt has 1 if another policy has used the key since this one last did.
	contestedAt
	// boughtAt is the last of limiter.lua, and has the size of a new block.
	boughtAt
)

// The verdicts of the scripts.
const (
	verdictAllowed = iota + 1
	verdictRefused
	verdictNever
	verdictOtherAmount
	verdictTooMuch
	verdictPaused // A refusal that only a pause has caused.
)

// decisionOf reads what every answer starts with.
func decisionOf(reply string, limit int64) pawl.Decision {
	d := pawl.Decision{Limit: limit, Remaining: numberAt(reply, remainingAt)}
	switch wait := time.Duration(numberAt(reply, waitAt)) * time.Microsecond; numberAt(reply, verdictAt) {
	case verdictAllowed:
		d.Allowed, d.Delay = true, wait
	case verdictRefused, verdictPaused:
		d.RetryAfter = wait
	default:
		d.Never = true
	}
	if reset := numberAt(reply, resetAt); reset <= maxExact {
		d.ResetAfter = time.Duration(reset) * time.Microsecond
	}
	return d
}

// decision reads an answer of limiter.lua. The tokens of calls that were admitted after this one had not yet been taken.
func (o *op) decision(a batcher.Answer, limit int64) pawl.Decision {
	d := decisionOf(a.Text, limit)
	if o.verb == verbTake && d.Allowed && d.Remaining < math.MaxInt64 {
		d.Remaining += int64(a.Later) * o.n
	}
	return d
}
