package line

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"runtime"
	"strings"
	"time"
	"unsafe"
)

// gateID is equal for two gates only if no code could tell them apart, so that a permit of one is a permit of the other.
//
// It has addresses as numbers, and keeps nothing alive. It is good for as long as its gate lives, as none is then reused.
type gateID struct {
	gateKind
	// address is set for a pointer to something with a size, and value for any other gate.
	address uintptr
	value   string
}

type gateKind struct {
	goType reflect.Type
	// bubble is set along with a value. It keeps parallel tests apart, whose stateless gates are often equal:
	// a line that spanned two synctest bubbles would crash them.
	bubble string
}

func identify(gate any) gateID {
	v := reflect.ValueOf(gate)
	if v.Kind() == reflect.Pointer && !v.IsNil() && v.Type().Elem().Size() > 0 {
		return gateID{gateKind: gateKind{goType: v.Type()}, address: v.Pointer()}
	}
	return gateID{gateKind: gateKind{v.Type(), currentBubble()}, value: string(appendDynamic(make([]byte, 0, 64), gate))}
}

// appendDynamic appends the type and the value that an interface holds.
func appendDynamic(id []byte, held any) []byte {
	if held == nil {
		return binary.AppendUvarint(id, 0)
	}
	kind := reflect.TypeOf(held)
	v := reflect.New(kind).Elem()
	v.Set(reflect.ValueOf(held))
	return appendValue(binary.AppendUvarint(id, uint64(reflect.ValueOf(kind).Pointer())), v)
}

// appendValue appends what == would compare of an addressable value. For a func, a map or a slice, which == rejects,
// it appends the reference, so that copies of one are the same.
func appendValue(id []byte, v reflect.Value) []byte {
	switch at := v.Addr().UnsafePointer(); v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			id = appendValue(id, v.Field(i))
		}
	case reflect.Array:
		for i := range v.Len() {
			id = appendValue(id, v.Index(i))
		}
	case reflect.String:
		id = append(binary.AppendUvarint(id, uint64(v.Len())), v.String()...)
	case reflect.Interface:
		id = appendDynamic(id, reflect.NewAt(v.Type(), at).Elem().Interface()) // NewAt can read an unexported field.
	default:
		// The bytes of a func point to its closure. Value.Pointer gives only its code, which different closures share.
		id = append(id, unsafe.Slice((*byte)(at), v.Type().Size())...)
	}
	return id
}

// currentBubble returns the number of the goroutine's synctest bubble, which only the heading of a stack trace tells.
// Outside a bubble, where times have a monotonic reading to strip, it returns "".
func currentBubble() string {
	if now := time.Now(); now != now.Round(0) { // Equal would overlook that reading.
		return ""
	}
	trace := make([]byte, 128)
	_, rest, _ := bytes.Cut(trace[:runtime.Stack(trace, false)], []byte("synctest bubble "))
	text := string(rest)
	return strings.TrimSuffix(text, strings.TrimLeft(text, "0123456789"))
}

// Identify returns a text that is equal for two gates only if no code could tell them apart, for as long as they live.
func Identify(gate any) string { return string(appendDynamic(nil, gate)) }
