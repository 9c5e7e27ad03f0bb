package batcher

import "github.com/redis/go-redis/v9"

// Script is a Lua script that takes keys, a header, and a body for each key. It replies with a string or an error for each.
type Script struct {
	// These strings are kept in the form of a command's arguments, which saves each call an allocation.
	source, hash any
	merges       bool
	// answerSize is the length of the answer to one call.
	answerSize int
}

// NewScript returns a script. Unless it merges, each run has one call. If it does, calls with one header may share a run.
// Those for one key then have their bodies end to end, and its string must be as many answers.
func NewScript(source string, answerSize int, merges bool) *Script {
	return &Script{source: source, hash: redis.NewScript(source).Hash(), answerSize: answerSize, merges: merges}
}

// Target is all of a call but its body.
type Target struct {
	Script      *Script
	Key, Header string
}
