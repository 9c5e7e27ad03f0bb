package pawlredis

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
)

// The kinds of key, which begin each.
const (
	limiterKeys = "pawl:limit:"
	accountKeys = "pawl:account:"
	sharedKeys  = "pawl:shared:"
	groupedKeys = "pawl:group:"
	leaseKeys   = "pawl:leases:"
)

const maxPlainText = 128

// keyPart makes any bytes a part of a Redis key: of bounded length, different from any other's, and without a colon
// or the braces that would choose its node in a cluster.
func keyPart(text string) string {
	if len(text) > maxPlainText {
		digest := sha256.Sum256([]byte(text))
		return "#" + hex.EncodeToString(digest[:])
	}
	return url.QueryEscape(text)
}

func keyPrefix(kind, name string) string { return kind + keyPart(name) + ":" }

// redisKey returns where the state of a key lies. It may run the user's code.
func (l *Limiter) redisKey(key string) string {
	if l.config.group == nil {
		return l.prefix + keyPart(key)
	}
	// A hash tag must not be empty.
	return l.prefix + "{g" + keyPart(l.config.group(key)) + "}:" + keyPart(key)
}
