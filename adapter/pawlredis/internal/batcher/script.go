package batcher

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Script is a Lua script that takes the keys of some targets, a header, and a body for each target. It replies with a string or an error for each.
//
// A body is any number of ops, each after the number of identical calls that it stands for. The string has their answers in order,
// each of which begins with the number of calls that it is for. Those numbers are little-endian doubles.
// An empty body stands for the one before it. Given an empty header, the script must do nothing.
type Script struct {
	// These strings are kept in the form of a command's arguments, which saves each call an allocation.
	source, hash any
	answerSize   int
	undo         Undo
}

// Undo returns the op that gives back what an answer gave to the last of its calls, whose callers have gone, or "" if there is none.
type Undo func(op string, answer Answer, calls int) string

// NewScript returns a script whose answers have the given size, without their number of calls.
func NewScript(source string, answerSize int, undo Undo) *Script {
	return &Script{source: source, hash: redis.NewScript(source).Hash(), answerSize: countSize + answerSize, undo: undo}
}

// Target is all of a call but its op.
type Target struct {
	Script *Script
	// Key may be several keys, with a space between them. They must be on one server: see [User.Together].
	Key, Header string
}

func firstOf(keys string) string {
	first, _, _ := strings.Cut(keys, " ")
	return first
}

// Answer is what one call gets.
type Answer struct {
	// Text describes the key after all the calls that share it. Later is how many of those come after this one.
	Text  string
	Later int
}

const countSize = 8

func appendCount(body []byte, calls int) []byte {
	return binary.LittleEndian.AppendUint64(body, math.Float64bits(float64(calls)))
}

func countOf(answer string) int {
	return int(math.Float64frombits(binary.LittleEndian.Uint64([]byte(answer[:countSize]))))
}
