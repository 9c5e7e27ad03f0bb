package courier

import "github.com/redis/go-redis/v9"

// Script is a Lua script that takes one key and two arguments, a header and a body, and replies with a string.
type Script struct {
	// These strings are kept in the form of a command's arguments, which saves each call an allocation.
	source, hash any
	merges       bool
}

// NewScript returns a script. If it merges, calls with one key and header may be run as one, with their bodies end to end,
// and it must reply with as many answers of one length.
func NewScript(source string, merges bool) *Script {
	return &Script{source: source, hash: redis.NewScript(source).Hash(), merges: merges}
}

// Target is all of a call but its body.
type Target struct {
	Script      *Script
	Key, Header string
}

// once is a command that the client must not send again after a lost reply: it may have run.
type once struct{ *redis.StringCmd }

func (once) NoRetry() bool { return true }
