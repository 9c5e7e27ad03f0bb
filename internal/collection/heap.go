package collection

import (
	"container/heap"
	"slices"
)

// Position is embedded in an item of a [Heap]. The zero value is in no heap.
type Position struct {
	// ordinal is the index in the heap, plus 1.
	ordinal int
}

// InHeap reports whether the item is in a heap.
func (p *Position) InHeap() bool { return p.ordinal > 0 }

func (p *Position) position() *Position { return p }

// Item is a pointer to a struct that embeds a [Position].
type Item[T any] interface {
	Before(other T) bool
	position() *Position
}

// Heap is a priority queue from which any item can be removed. The zero value is empty.
type Heap[T Item[T]] struct{ items items[T] }

// Len returns the number of items.
func (h *Heap[T]) Len() int { return len(h.items) }

// Items returns the items in no particular order. The slice is valid until the next change.
func (h *Heap[T]) Items() []T { return h.items }

// First returns the item that is before all others, or the zero T.
func (h *Heap[T]) First() (first T) {
	if len(h.items) > 0 {
		return h.items[0]
	}
	return first
}

// Place adds an item, or moves one whose order has changed.
func (h *Heap[T]) Place(item T) {
	if p := item.position(); !p.InHeap() {
		heap.Push(&h.items, item)
	} else if len(h.items) > 1 {
		heap.Fix(&h.items, p.ordinal-1)
	}
}

// Remove takes an item out, if it is in.
func (h *Heap[T]) Remove(item T) {
	if p := item.position(); p.InHeap() {
		heap.Remove(&h.items, p.ordinal-1)
	}
}

// items is a heap.Interface.
type items[T Item[T]] []T

func (s *items[T]) Len() int { return len(*s) }

func (s *items[T]) Less(i, j int) bool { return (*s)[i].Before((*s)[j]) }

func (s *items[T]) Swap(i, j int) {
	all := *s
	all[i], all[j] = all[j], all[i]
	all[i].position().ordinal, all[j].position().ordinal = i+1, j+1
}

func (s *items[T]) Push(x any) {
	item := x.(T)
	*s = append(*s, item)
	item.position().ordinal = len(*s)
}

func (s *items[T]) Pop() any {
	last := len(*s) - 1
	(*s)[last].position().ordinal = 0
	*s = slices.Delete(*s, last, last+1)
	if cap(*s) > 16*max(last, 4) {
		*s = slices.Clone(*s)
	}
	return nil
}
