// Package nilness finds a nil argument that an interface hides.
package nilness

import "reflect"

// Is reports whether i is nil, or holds a nil pointer or function.
func Is[Interface any](i Interface) bool {
	v := reflect.ValueOf(i)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}
