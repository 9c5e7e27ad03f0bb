package pawlprom

import (
	"fmt"
	"reflect"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pawl/pawl"
)

// named checks the arguments of a constructor, and returns the label of all its series.
func named[Subject any](kind, name string, subject Subject) prometheus.Labels {
	if v := reflect.ValueOf(subject); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		panic(fmt.Errorf("%w %s %q: it is nil", pawl.ErrInvalid, kind, name))
	}
	if name == "" {
		panic(fmt.Errorf("%w %s: its name is empty", pawl.ErrInvalid, kind))
	}
	if !utf8.ValidString(name) {
		name = strconv.Quote(name) // A label must be UTF-8. Escapes keep such names apart, where U+FFFD would not.
	}
	return prometheus.Labels{kind: name}
}
