package table

import (
	"reflect"
	stdatomic "sync/atomic"
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
)

// Guest gives meaning to the word of a key that is not under its table's policy. It must be a pointer type. Many slots may share one.
type Guest interface {
	comparable
	// IsWide reports whether the guest has state besides the word. Only the holder of the word may use that.
	IsWide() bool
	// FreshAt returns the time from which the key is as good as new.
	FreshAt(word atomic.State) time.Duration
}

// slotsWithGuests returns room for at least so many slots, each of some words and then one that the garbage collector knows as a pointer.
func slotsWithGuests(slots, words int) []uint64 {
	const pointersInWord = 8 / unsafe.Sizeof(uintptr(0))
	slot := reflect.StructOf([]reflect.StructField{
		{Name: "Words", Type: reflect.ArrayOf(words, reflect.TypeFor[uint64]())},
		{Name: "Guest", Type: reflect.TypeFor[[pointersInWord]unsafe.Pointer]()},
	})
	all := reflect.New(reflect.SliceOf(slot)).Elem()
	all.Grow(slots)
	return unsafe.Slice((*uint64)(all.UnsafePointer()), all.Cap()*(words+1))
}

// guest returns that of a slot, if it has one. It has lost it once its key has been forgotten.
func (s *segment[K, P, G]) guest(slot int) (guest G, ok bool) {
	if s.guestAt == 0 {
		return guest, false
	}
	pointer := stdatomic.LoadPointer((*unsafe.Pointer)(unsafe.Pointer(&s.words[slot+s.guestAt])))
	return *(*G)(unsafe.Pointer(&pointer)), pointer != nil
}

func (s *segment[K, P, G]) setGuest(slot int, guest G) {
	stdatomic.StorePointer((*unsafe.Pointer)(unsafe.Pointer(&s.words[slot+s.guestAt])), *(*unsafe.Pointer)(unsafe.Pointer(&guest)))
}

// hasGuests reports whether a live slot has one. It needs the shard's lock.
func (s *segment[K, P, G]) hasGuests() bool {
	for slot := 0; slot < len(s.words) && s.guestAt != 0; slot += s.stride {
		if _, ok := s.guest(slot); ok {
			return true
		}
	}
	return false
}

// retire takes a vacant slot out of use for good. Searches pass over it, and a reader who has already found it meets only its marker.
func (s *segment[K, P, G]) retire(slot int) {
	stdatomic.StoreUint64(&s.words[slot+highAt], tagRetired)
	if s.guestAt != 0 {
		s.setGuest(slot, *new(G))
	}
}

// Guest returns the guest of a key that was found, or nil if it is under the table's policy.
func (r Ref[K, P, G]) Guest() G {
	guest, _ := r.segment.guest(r.slot)
	return guest
}

// FindGuest is Find, and Guest if it finds the key. Find alone can miss a key that is just getting another slot.
func (t *Table[K, P, G]) FindGuest(name *Name[K]) (r Ref[K, P, G], guest G) {
	sh := t.shard(name.id.hash())
	changes := sh.changes.Load()
	r = t.Find(name)
	if r.Found() {
		guest = r.Guest()
	}
	if changes%2 == 0 && changes == sh.changes.Load() {
		return r, guest
	}
	e := t.Lock(name)
	defer e.Unlock()
	if !e.Found() {
		return e.Ref, *new(G)
	}
	return e.Ref, e.Guest()
}
