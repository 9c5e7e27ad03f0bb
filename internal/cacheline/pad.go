// Package cacheline keeps cores from writing to the same cache line, which costs each of them a miss on every write.
// [Pad] puts distance between hot fields, and [Picker] spreads goroutines over shards.
package cacheline

// Size covers the widest line in common use, and Intel's pair of prefetched lines.
const Size = 128

// Pad is placed on both sides of a hot field. Go does not align objects to lines,
// so padding on one side alone would not isolate it.
type Pad [Size]byte
