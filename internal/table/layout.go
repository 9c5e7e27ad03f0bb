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
	// kindIntegers is an integer or a boolean, or a few that fit into an identity side by side.
	kindIntegers
	// kindBytes is memory in which every bit counts.
	kindBytes
	kindAddr
	kindFloat
	// kindFields is any mix of the others, and of padding.
	kindFields
)

const (
	// longestEncoding is the most bytes that the fields of a key of kindFields can come to.
	longestEncoding = 128
	// mostIntegers is the most in a key of kindIntegers. More are quicker to read as bytes.
	mostIntegers = 4
)

// layout is what reflection has found out about a type of key.
type layout struct {
	kind   kind
	fields []field
	// encoded is the length of the fields' encoding.
	encoded uintptr
	// integers are the first few of the key's, which fields has joined where they touch.
	integers []field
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
	case l.encoded <= longestInline && l.encoded == totalSize(l.integers):
		return layout{kind: kindIntegers, integers: l.integers}
	case len(l.fields) == 1 && l.fields[0].size == t.Size() && l.fields[0].kind != kindFloat:
		return layout{kind: l.fields[0].kind}
	case l.encoded > longestEncoding:
		return layout{}
	}
	l.kind = kindFields
	return l
}

func totalSize(fields []field) (size uintptr) {
	for _, f := range fields {
		size += f.size
	}
	return size
}

// add appends the fields of a value that == compares. It reports false if the value must be stored.
func (l *layout) add(t reflect.Type, offset uintptr) bool {
	switch k := t.Kind(); {
	case k >= reflect.Bool && k <= reflect.Uintptr:
		integer := field{kindBytes, offset, t.Size()}
		l.append(integer, t.Size())
		if len(l.integers) < mostIntegers {
			l.integers = append(l.integers, integer)
		}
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

// pack is identify for kindIntegers. It reads each as it was written, which the processor can do without waiting for memory.
func (l *layout) pack(key unsafe.Pointer) (id identity) {
	for _, f := range l.integers {
		switch at := unsafe.Add(key, f.offset); f.size {
		case 8:
			id = identity{*(*uint64)(at), id.low}
		case 4:
			id = id.shiftIn(uint64(*(*uint32)(at)), 32)
		case 2:
			id = id.shiftIn(uint64(*(*uint16)(at)), 16)
		default:
			id = id.shiftIn(uint64(*(*uint8)(at)), 8)
		}
	}
	id.high |= tagInteger
	return id
}

func (id identity) shiftIn(value uint64, bits uint) identity {
	return identity{id.low<<bits | value, id.high<<bits | id.low>>(64-bits)}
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
