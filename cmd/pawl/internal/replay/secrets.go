package replay

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/rules"
)

// This file keeps credentials out of a report, which is passed around. Other keys stay whole, as they say who is hit.

var (
	secretName = regexp.MustCompile(`(?i)auth|token|key|secret|passw|cookie|session|credential|signature|jwt|bearer`)
	// secretValue is a scheme of credentials, or a run of letters and digits that is too long for a word or a UUID's part.
	secretValue = regexp.MustCompile(`(?i)\b(bearer|basic) |[a-z\d]{20}|\b[a-z]{2,4}[-_](live|test|proj|ant)[-_]`)
	// longWord may be a secret in text whose fields are not known.
	longWord = regexp.MustCompile(`(?i)(\b(bearer|basic|token)[ +])?[\w.~/+=%-]+`)
)

func (k *Key) redact(limits []rules.Limit) {
	isSecret := func(l rules.Limit) bool {
		return strings.TrimSpace(l.Name) == k.Limit && slices.ContainsFunc(l.Key, secretName.MatchString)
	}
	if slices.ContainsFunc(limits, isSecret) || secretValue.MatchString(k.Key) {
		k.Key = pawl.RedactKey(k.Key)
	}
}

// redactWords shortens those long words of a text that come from a line.
func redactWords(text, line string) string {
	return longWord.ReplaceAllStringFunc(text, func(word string) string {
		if strings.Contains(line, word) {
			return pawl.RedactKey(word)
		}
		return word
	})
}
