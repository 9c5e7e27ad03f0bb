//go:build !linux || !(amd64 || arm64) || purego

package clock

func cycles() uint64 { return 0 }

func orderedCycles() uint64 { return 0 }

func counterIsSound() bool { return false }
