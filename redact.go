package pawl

import (
	"crypto/sha256"
	"fmt"
)

// RedactKey returns a key as pawl's errors and default logs show it, as keys are often credentials. One of up to 16 bytes is shown whole.
// Any other is shown by its first 8 and a short hash, which is enough to find it again.
func RedactKey(key string) string {
	const mostPlain, shown, hashBytes = 16, 8, 4
	if len(key) <= mostPlain {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("%s...%x", key[:shown], sum[:hashBytes])
}
