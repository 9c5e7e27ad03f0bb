// Package secret keeps keys, which are often credentials, out of errors and logs.
package secret

import (
	"crypto/sha256"
	"fmt"
)

const mostPlain, shown, hashBytes = 16, 8, 4

// Hide returns a short key as it is, and of any other its start and a hash, which is enough to find it again.
func Hide(key string) string {
	if len(key) <= mostPlain {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s...%x", key[:shown], sum[:hashBytes])
}
