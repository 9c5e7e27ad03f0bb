package collection

import "iter"

// Node is a place in a [List]. Its owner provides the memory, so that adding allocates nothing.
type Node[T any] struct {
	Value      T
	next, prev *Node[T]
}

// Next returns the node behind this one, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// Prev returns the node before this one, or nil.
func (n *Node[T]) Prev() *Node[T] { return n.prev }

// List is a doubly linked list. The zero value is empty.
type List[T any] struct {
	front, back *Node[T]
	len         int
}

// Len returns the number of nodes.
func (l *List[T]) Len() int { return l.len }

// Front returns the first node, or nil.
func (l *List[T]) Front() *Node[T] { return l.front }

// Back returns the last node, or nil.
func (l *List[T]) Back() *Node[T] { return l.back }

// Has reports whether a node, which is in this list or in none, is in it.
func (l *List[T]) Has(n *Node[T]) bool { return n.prev != nil || l.front == n }

// Include puts a node at the back or takes it out, unless it is in or out already. It must be in no other list.
func (l *List[T]) Include(n *Node[T], in bool) {
	switch {
	case in == l.Has(n):
	case in:
		l.PushBack(n)
	default:
		l.Remove(n)
	}
}

// MoveToBack is for a node that is in this list.
func (l *List[T]) MoveToBack(n *Node[T]) {
	if n != l.back {
		l.Remove(n)
		l.PushBack(n)
	}
}

// All yields the values from the front. The caller may remove the node of the one that it is given.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for n := l.front; n != nil; {
			next := n.next
			if !yield(n.Value) {
				return
			}
			n = next
		}
	}
}

// PushBack adds a node that is in no list.
func (l *List[T]) PushBack(n *Node[T]) {
	n.prev = l.back
	if n.prev == nil {
		l.front = n
	} else {
		n.prev.next = n
	}
	l.back = n
	l.len++
}

// PushFront adds a node that is in no list.
func (l *List[T]) PushFront(n *Node[T]) {
	n.prev, n.next = nil, l.front
	if l.front == nil {
		l.back = n
	} else {
		l.front.prev = n
	}
	l.front = n
	l.len++
}

// Remove takes out a node that is in this list.
func (l *List[T]) Remove(n *Node[T]) {
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.next, n.prev = nil, nil
	l.len--
}
