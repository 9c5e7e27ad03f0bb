// Package pad keeps hot words on cache lines of their own.
package pad

// Size covers the widest line in common use, and Intel's pair of prefetched lines.
const Size = 128

// Line is placed on both sides of a hot field. Go does not align objects to lines,
// so padding on one side alone would not isolate it.
type Line [Size]byte
