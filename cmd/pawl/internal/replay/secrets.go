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
	secretName = regexp.MustCompile(`(?i)auth(?:[a-np-z\d_]|ori[sz]|\b)|token|key|secret|passw|cookie|session|credential|signature|jwt|bearer`)
	// secretValue is a scheme of credentials, or a run of letters and digits that is too long for a word or a UUID's part.
	secretValue = regexp.MustCompile(`(?i)\b(bearer|basic) |[a-z\d]{20}|\b[a-z]{2,4}[-_](live|test|proj|ant)[-_]`)
	// namedSecret is a value of any length after such a name, and password is that of a URL.
	namedSecret = regexp.MustCompile(`((?:` + secretName.String() + `)[\w-]*\\?"?[=:] ?)(?:\[?\\?"[^"]*"?|(?i:bearer |basic )?[^\s"&]+)`)
	password    = regexp.MustCompile(`(://[^\s/:]*:)[^\s/@]+@`)
	// longWord may be a secret in text whose fields are not known.
	longWord = regexp.MustCompile(`(?i)(\b(bearer|basic|token)[ +])?[\w.~/+=%-]+`)
)

// redact is given the fields that the user has named for attributes.
func (k *Key) redact(limits []rules.Limit, fields map[string]string) {
	isSecretName := func(name string) bool { return secretName.MatchString(name) || secretName.MatchString(fields[name]) }
	isSecret := func(l rules.Limit) bool {
		return strings.TrimSpace(l.Name) == k.Limit && slices.ContainsFunc(attributesOf(l, l.Key, ""), isSecretName)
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

// redactLine also leaves out what the line itself calls a secret.
func redactLine(line string) string {
	line = password.ReplaceAllString(namedSecret.ReplaceAllString(line, "$1***"), "$1***@")
	return redactWords(line, line)
}
