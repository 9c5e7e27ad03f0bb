// Package misuse has what all packages need to tell a caller of a bad argument.
package misuse

import (
	"errors"
	"reflect"
)

// ErrInvalid is pawl.ErrInvalid.
var ErrInvalid = errors.New("pawl: invalid")

// IsNil reports whether an interface is nil, or holds a nil pointer or function.
func IsNil[Interface any](i Interface) bool {
	v := reflect.ValueOf(i)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}

// Same reports whether two interfaces hold one pointer. Other values may not be comparable, and equal ones need not share their state.
func Same[Interface any](a, b Interface) bool {
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	return x.Kind() == reflect.Pointer && x.Type() == y.Type() && x.Pointer() == y.Pointer() && x.Type().Elem().Size() > 0
}
