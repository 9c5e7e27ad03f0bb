package check

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// ZeroNames calls every method of a zero T, and fails the test unless each panics with a message that names the constructor.
// The methods that are listed as harmless must return instead.
func ZeroNames[T any](t *testing.T, constructor string, harmless ...string) {
	t.Helper()
	for method := range reflect.TypeFor[*T]().Methods() {
		arguments := []reflect.Value{reflect.ValueOf(new(T))}
		count := method.Type.NumIn()
		if method.Type.IsVariadic() {
			count--
		}
		for i := 1; i < count; i++ {
			arguments = append(arguments, plausible(t, method.Type.In(i)))
		}
		message := Panic(func() { method.Func.Call(arguments) })
		if slices.Contains(harmless, method.Name) {
			Equal(t, "the panic of "+method.Name, message, "")
		} else if !strings.HasSuffix(message, " "+constructor) {
			t.Errorf("%s of a zero %v: got the panic %q, want one that names %s", method.Name, reflect.TypeFor[T](), message, constructor)
		}
	}
}

// plausible returns an argument that a method would not refuse for its own sake.
func plausible(t *testing.T, kind reflect.Type) reflect.Value {
	switch {
	case kind == reflect.TypeFor[context.Context]():
		return reflect.ValueOf(t.Context())
	case kind.Kind() == reflect.Int64:
		return reflect.ValueOf(1).Convert(kind)
	case kind.Kind() == reflect.Func:
		return reflect.MakeFunc(kind, nil)
	}
	return reflect.Zero(kind)
}

// Panic returns the text of a function's panic, or "" if it returns.
func Panic(f func()) (message string) {
	defer func() {
		if value := recover(); value != nil {
			message = fmt.Sprint(value)
		}
	}()
	f()
	return ""
}
