package pawlredis

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"regexp"

	"github.com/pawl/pawl"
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

// keyInText matches a Redis key, or the start of one. Its groups are the prefix, the key's group if it has one, and the user's key.
var keyInText = regexp.MustCompile(`(pawl:[a-z]+:[\w.~+%#-]*:)(?:\{g([\w.~+%#-]*)(?:\}:)?)?([\w.~+%#-]*)`)

// redactKeys shortens what users have given of each Redis key in a text, as it may be a credential.
func redactKeys(text string) string {
	return keyInText.ReplaceAllStringFunc(text, func(key string) string {
		parts := keyInText.FindStringSubmatch(key)
		if parts[2] == "" {
			return parts[1] + redactPart(parts[3])
		}
		return parts[1] + "{g" + redactPart(parts[2]) + "}:" + redactPart(parts[3])
	})
}

func redactPart(part string) string {
	if plain, err := url.QueryUnescape(part); err == nil {
		part = plain
	}
	return url.QueryEscape(pawl.RedactKey(part))
}
