package table

import (
	"encoding/binary"
	"math"
	"net/netip"
	"reflect"
	"unsafe"
)

// kind says how a key, or a field of one, becomes an identity.
type kind uint8

const (
	// kindStored is a key that has a pointer, a channel or an interface in it, or very many fields. The table keeps it.
	kindStored kind = iota
	kindString
	kindInteger
	// kindBytes is memory in which every bit counts.
	kindBytes
	kindAddr
	kindFloat
	// kindFields is any mix of the others, and of padding.
	kindFields
)

// longestEncoding is the most bytes that the fields of a key of kindFields can come to.
const longestEncoding = 128

// layout is what reflection has found out about a type of key.
type layout struct {
	kind   kind
	fields []field
	// encoded is the length of the fields' encoding.
	encoded uintptr
}

type field struct {
	kind         kind
	offset, size uintptr
}

func layoutOf(t reflect.Type) layout {
	var l layout
	switch {
	case !l.add(t, 0):
		return layout{}
	case t.Kind() >= reflect.Int && t.Kind() <= reflect.Uintptr:
		return layout{kind: kindInteger}
	case len(l.fields) == 1 && l.fields[0].size == t.Size() && l.fields[0].kind != kindFloat:
		return layout{kind: l.fields[0].kind}
	case l.encoded > longestEncoding:
		return layout{}
	}
	l.kind = kindFields
	return l
}

// add appends the fields of a value that == compares. It reports false if the value must be stored.
func (l *layout) add(t reflect.Type, offset uintptr) bool {
	switch k := t.Kind(); {
	case k >= reflect.Bool && k <= reflect.Uintptr:
		l.append(field{kindBytes, offset, t.Size()}, t.Size())
	case k == reflect.Float32 || k == reflect.Float64:
		l.append(field{kindFloat, offset, t.Size()}, 8)
	case k == reflect.String:
		l.append(field{kindString, offset, t.Size()}, 16)
	case k == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[netip.Addr]()):
		l.append(field{kindAddr, offset, t.Size()}, 16)
	case k == reflect.Struct:
		for f := range t.Fields() {
			if f.Name != "_" && !l.add(f.Type, offset+f.Offset) {
				return false
			}
		}
	case k == reflect.Array:
		for i := range uintptr(t.Len()) {
			if !l.add(t.Elem(), offset+i*t.Elem().Size()) {
				return false
			}
		}
	default:
		return false
	}
	return len(l.fields) <= longestEncoding
}

// append joins bytes to the bytes before them.
func (l *layout) append(f field, encoded uintptr) {
	l.encoded += encoded
	if n := len(l.fields); n > 0 && f.kind == kindBytes {
		if last := &l.fields[n-1]; last.kind == kindBytes && last.offset+last.size == f.offset {
			last.size += f.size
			return
		}
	}
	l.fields = append(l.fields, f)
}

// identify encodes the fields of a key. Each has a fixed length, so different keys have different encodings.
func (l *layout) identify(key unsafe.Pointer) identity {
	b := make([]byte, 0, longestEncoding)
	for _, f := range l.fields {
		switch at := unsafe.Add(key, f.offset); f.kind {
		case kindString:
			b = identifyString(*(*string)(at)).append(b)
		case kindAddr:
			b = identifyAddr(*(*netip.Addr)(at)).append(b)
		case kindFloat:
			value := floatAt(at, f.size)
			if math.IsNaN(value) {
				return identity{0, tagUnequal}
			}
			b = binary.LittleEndian.AppendUint64(b, math.Float64bits(value))
		default:
			b = append(b, unsafe.Slice((*byte)(at), f.size)...)
		}
	}
	return identifyBytes(b)
}

// floatAt returns 0 for either zero, as the two are equal.
func floatAt(at unsafe.Pointer, size uintptr) (value float64) {
	if size == 4 {
		value = float64(*(*float32)(at))
	} else {
		value = *(*float64)(at)
	}
	if value == 0 {
		return 0
	}
	return value
}
