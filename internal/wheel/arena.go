package wheel

import (
	"math"
	"sync/atomic"
)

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

type node[T, S any] struct {
	// side is the owner's. The wheel never reads or writes it.
	side S
	link
	deadline int64
	value    T
}

type slab[T, S any] struct {
	// nodes is nil while the slab is vacant.
	nodes *[slabNodes]node[T, S]
	used  uint8
	// touched counts the nodes ever handed out. Those of them not in use form a list from free, through link.next.
	touched, free uint8
}

// arena allocates nodes in slabs, and gives a slab back when its last node goes.
type arena[T, S any] struct {
	slabs []slab[T, S]
	// current is the slab that new nodes come from. It is kept when empty.
	current uint32
	// roomy lists every other slab that is not full.
	roomy []uint32
	// spare is an empty slab's memory: a steady flow of timers then allocates nothing.
	spare *[slabNodes]node[T, S]
	len   int
	// published has the nodes of each slab again, for those who have no lock.
	published atomic.Pointer[[]atomic.Pointer[[slabNodes]node[T, S]]]
}

// Side returns the owner's part of a node, or nil if there is no such node. It needs no lock, and accepts a stale Index.
func (a *arena[T, S]) Side(i Index) *S {
	if slabs, number := a.published.Load(), uint((i-firstNode)>>slabBits); slabs != nil && number < uint(len(*slabs)) {
		if nodes := (*slabs)[number].Load(); nodes != nil {
			return &nodes[uint8(i)].side
		}
	}
	return nil
}

// publish must follow any change to the nodes of a slab.
func (a *arena[T, S]) publish(number uint32) {
	if slabs := a.published.Load(); slabs != nil && int(number) < len(*slabs) {
		(*slabs)[number].Store(a.slabs[number].nodes)
		return
	}
	slabs := make([]atomic.Pointer[[slabNodes]node[T, S]], cap(a.slabs))
	for i := range a.slabs {
		slabs[i].Store(a.slabs[i].nodes)
	}
	a.published.Store(&slabs)
}

// empty drops every slab, and keeps the given memory as the spare.
func (a *arena[T, S]) empty(spare *[slabNodes]node[T, S]) {
	a.slabs, a.current, a.roomy, a.spare, a.len = nil, 0, nil, spare, 0
	a.published.Store(nil)
}

func (a *arena[T, S]) node(i Index) *node[T, S] {
	return &a.slabs[(i-firstNode)>>slabBits].nodes[uint8(i)]
}

// find is node for an Index that may be stale. It returns nil, or a node whose value is zero, if i is not in use.
func (a *arena[T, S]) find(i Index) *node[T, S] {
	if number := uint((i - firstNode) >> slabBits); number >= uint(len(a.slabs)) || a.slabs[number].nodes == nil {
		return nil
	}
	return a.node(i)
}

func (a *arena[T, S]) alloc() (Index, *node[T, S]) {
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

func (a *arena[T, S]) nextSlab() {
	if last := len(a.roomy) - 1; last >= 0 {
		a.current, a.roomy = a.roomy[last], a.roomy[:last]
	} else {
		a.current, a.slabs = uint32(len(a.slabs)), append(a.slabs, slab[T, S]{})
	}
	if s := &a.slabs[a.current]; s.nodes == nil {
		s.nodes, a.spare = a.spare, nil
		if s.nodes == nil {
			s.nodes = new([slabNodes]node[T, S])
		}
		a.publish(a.current)
	}
}

func (a *arena[T, S]) release(i Index) {
	number := uint32(i-firstNode) >> slabBits
	s := &a.slabs[number]
	n := &s.nodes[uint8(i)]
	n.link, n.value = link{next: Index(s.free)}, *new(T)
	s.free = uint8(i)
	s.used--
	a.len--
	switch {
	case a.len == 0 && len(a.slabs) > 1:
		a.empty(s.nodes)
	case number == a.current:
	case s.used == slabNodes-1:
		a.roomy = append(a.roomy, number)
	case s.used == 0:
		a.spare, *s = s.nodes, slab[T, S]{}
		a.publish(number)
	}
}
