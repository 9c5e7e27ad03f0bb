package collection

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
