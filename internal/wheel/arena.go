package wheel

import "math"

// Index names a pending timer until it fires or is removed. After that it may name another. 0 names none.
type Index uint32

const (
	slabBits = 8
	// slabNodes leaves room for the allocator's header, so that a slab fills its size class.
	slabNodes = 1<<slabBits - 1
	// firstNode is the least Index of a node. Those below it are the heads of slots.
	firstNode = (levels*levelSlots>>slabBits + 1) << slabBits

	// MaxLen is the most timers that a wheel holds.
	MaxLen = math.MaxInt32
)

// link joins a circular list.
type link struct{ next, prev Index }

type node[T any] struct {
	link
	deadline int64
	value    T
}

type slab[T any] struct {
	// nodes is nil while the slab is vacant.
	nodes *[slabNodes]node[T]
	used  uint8
	// touched counts the nodes ever handed out. Those of them not in use form a list from free, through link.next.
	touched, free uint8
}

// arena allocates nodes in slabs, and gives a slab back when its last node goes.
type arena[T any] struct {
	slabs []slab[T]
	// current is the slab that new nodes come from. It is kept when empty.
	current uint32
	// roomy lists every other slab that is not full.
	roomy []uint32
	// spare is an empty slab's memory: a steady flow of timers then allocates nothing.
	spare *[slabNodes]node[T]
	len   int
}

func (a *arena[T]) node(i Index) *node[T] { return &a.slabs[(i-firstNode)>>slabBits].nodes[uint8(i)] }

// find is node for an Index that may be stale. It returns nil, or a node whose value is zero, if i is not in use.
func (a *arena[T]) find(i Index) *node[T] {
	if number := uint((i - firstNode) >> slabBits); number >= uint(len(a.slabs)) || a.slabs[number].nodes == nil {
		return nil
	}
	return a.node(i)
}

func (a *arena[T]) alloc() (Index, *node[T]) {
	if len(a.slabs) == 0 || a.slabs[a.current].used == slabNodes {
		a.nextSlab()
	}
	s := &a.slabs[a.current]
	offset := s.touched
	if s.used < s.touched {
		offset = s.free
		s.free = uint8(s.nodes[offset].next)
	} else {
		s.touched++
	}
	s.used++
	a.len++
	return firstNode + Index(a.current<<slabBits|uint32(offset)), &s.nodes[offset]
}

func (a *arena[T]) nextSlab() {
	if last := len(a.roomy) - 1; last >= 0 {
		a.current, a.roomy = a.roomy[last], a.roomy[:last]
	} else {
		a.current, a.slabs = uint32(len(a.slabs)), append(a.slabs, slab[T]{})
	}
	if s := &a.slabs[a.current]; s.nodes == nil {
		s.nodes, a.spare = a.spare, nil
		if s.nodes == nil {
			s.nodes = new([slabNodes]node[T])
		}
	}
}

func (a *arena[T]) release(i Index) {
	number := uint32(i-firstNode) >> slabBits
	s := &a.slabs[number]
	s.nodes[uint8(i)] = node[T]{link: link{next: Index(s.free)}}
	s.free = uint8(i)
	s.used--
	a.len--
	switch {
	case a.len == 0 && len(a.slabs) > 1:
		*a = arena[T]{spare: s.nodes}
	case number == a.current:
	case s.used == slabNodes-1:
		a.roomy = append(a.roomy, number)
	case s.used == 0:
		a.spare, *s = s.nodes, slab[T]{}
	}
}
