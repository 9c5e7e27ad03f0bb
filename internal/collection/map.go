// Package collection has a map, a heap and a FIFO that give memory back after a peak, and a list that allocates nothing.
package collection

import (
	"iter"
	"maps"
)

// Map is a map that shrinks, which a Go map does not. The zero value is empty.
type Map[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

// Get returns the value of a key, or the zero V.
func (m *Map[K, V]) Get(key K) V { return m.entries[key] }

// Len returns the number of keys.
func (m *Map[K, V]) Len() int { return len(m.entries) }

// All yields the entries. The caller may delete the one that it is given.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.entries) }

// Put sets the value of a key.
func (m *Map[K, V]) Put(key K, value V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

// Delete removes a key. If that shrinks the map, it copies a sixteenth of the peak at most.
func (m *Map[K, V]) Delete(key K) {
	delete(m.entries, key)
	if m.peak > 16*max(len(m.entries), 4) {
		m.entries, m.peak = maps.Collect(maps.All(m.entries)), len(m.entries)
	}
}
