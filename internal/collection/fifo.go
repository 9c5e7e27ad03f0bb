package collection

import "slices"

// FIFO is a first-in, first-out queue of values. The zero value is empty.
type FIFO[T any] struct {
	// The values before first have been popped.
	values []T
	first  int
}

// Len returns the number of values.
func (f *FIFO[T]) Len() int { return len(f.values) - f.first }

// Values returns the values, oldest first. The slice is valid until the next change.
func (f *FIFO[T]) Values() []T { return f.values[f.first:] }

// Push adds a value at the back.
func (f *FIFO[T]) Push(value T) { f.values = append(f.values, value) }

// Pop takes the oldest value, which must exist.
func (f *FIFO[T]) Pop() (value T) {
	value, f.values[f.first] = f.values[f.first], value
	f.first++
	if f.first >= f.Len() { // The values that move are no more than those popped since the last move.
		f.keep(slices.Delete(f.values, 0, f.first))
	}
	return value
}

// DeleteFunc removes the values for which unwanted is true.
func (f *FIFO[T]) DeleteFunc(unwanted func(T) bool) {
	f.keep(slices.DeleteFunc(slices.Delete(f.values, 0, f.first), unwanted))
}

func (f *FIFO[T]) keep(values []T) {
	if cap(values) > 16*max(len(values), 16) {
		values = slices.Clone(values)
	}
	f.values, f.first = values, 0
}
