package executor

import "maps"

// shrinkingMap is a map that gives memory back after a peak, which a Go map does not. The zero value is empty.
type shrinkingMap[K comparable, V any] struct {
	entries map[K]V
	peak    int
}

func (m *shrinkingMap[K, V]) put(key K, value V) {
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
	m.peak = max(m.peak, len(m.entries))
}

// delete reports whether it shrank the map. That copies a sixteenth of the peak at most.
func (m *shrinkingMap[K, V]) delete(key K) (shrank bool) {
	delete(m.entries, key)
	if shrank = m.peak > 16*max(len(m.entries), 4); shrank {
		m.entries, m.peak = maps.Collect(maps.All(m.entries)), len(m.entries)
	}
	return shrank
}
