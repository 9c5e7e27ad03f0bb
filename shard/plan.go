// Package shard spreads state over cores. It detects the CPU, sizes shards from it,
// and holds the leased stripes behind pawl.Sharded.
//
// To see what this machine gets:
//
//	fmt.Println(shard.Detect(), "->", shard.Detect().Plan())
package shard

import (
	"fmt"
	"math/bits"
	"runtime"
	"unsafe"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"

	"github.com/pawl/pawl/internal/cacheline"
)

const (
	maxShards = 1024
	minStride = 8
	maxStride = 4096
)

// CPU is what sizing knows about a machine. A number below 1 means unknown.
type CPU struct {
	// Procs is GOMAXPROCS, which follows a container's CPU limit.
	Procs int
	// Cores is the number of logical cores that the process may run on.
	Cores int
	// CacheLine is the size of a cache line in bytes.
	CacheLine int
	// PairedLines is set where the prefetcher fetches lines in pairs, as Intel's does.
	PairedLines bool
}

// Detect returns the facts as they are now. It takes the Go scheduler's lock, so keep it off hot paths.
func Detect() CPU {
	return CPU{
		Procs: runtime.GOMAXPROCS(0),
		// cpuid counts one package and ignores affinity; the runtime does neither.
		Cores: runtime.NumCPU(),
		// cpuid assumes 64 on most arm64 systems, where x/sys knows better.
		CacheLine:   max(cpuid.CPU.CacheLine, int(unsafe.Sizeof(cpu.CacheLinePad{}))),
		PairedLines: cpuid.CPU.VendorID == cpuid.Intel,
	}
}

// String describes the facts on one line.
func (c CPU) String() string {
	return fmt.Sprintf("GOMAXPROCS %d, %d cores, %d-byte lines, paired %t", c.Procs, c.Cores, c.CacheLine, c.PairedLines)
}

// Plan says how state is spread.
type Plan struct {
	// Shards is the number of shards, from 1 to 1024.
	Shards int
	// Stride is the distance between hot words in bytes: a power of two from 8 to 4096.
	Stride int
}

// Plan sizes shards for c. It is a pure function, and its result is valid for any c.
//
// Goroutines cannot be pinned to shards, so there are two shards for each goroutine that can
// run at once: one that collides then finds a free shard at least every second try.
func (c CPU) Plan() Plan {
	parallel := min(c.Procs, c.Cores)
	if parallel < 1 {
		parallel = max(c.Procs, c.Cores)
	}
	plan := Plan{Shards: 1, Stride: cacheline.Size}
	if parallel > 1 {
		plan.Shards = 2 * ceilPow2(min(parallel, maxShards/2))
	}
	if c.CacheLine > 0 {
		plan.Stride = ceilPow2(min(max(c.CacheLine, minStride), maxStride/2))
		if c.PairedLines {
			plan.Stride *= 2
		}
	}
	return plan
}

// String describes the plan on one line.
func (p Plan) String() string {
	return fmt.Sprintf("%d shards, %d bytes apart", p.Shards, p.Stride)
}

// Validate says what is wrong with a plan that was written by hand.
func (p Plan) Validate() error {
	if p.Shards < 1 || p.Shards > maxShards {
		return fmt.Errorf("shards is %d, want 1 to %d", p.Shards, maxShards)
	}
	if p.Stride < minStride || p.Stride > maxStride || p.Stride != ceilPow2(p.Stride) {
		return fmt.Errorf("stride is %d, want a power of two from %d to %d", p.Stride, minStride, maxStride)
	}
	return nil
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }
