package shard_test

import (
	"math"
	"runtime"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/shard"
)

func TestPlanFollowsTheCores(t *testing.T) {
	for cores := 1; cores <= 256; cores++ {
		plan := shard.CPU{Procs: cores, Cores: 256, CacheLine: 64}.Plan()
		check.Is(t, plan.Validate(), nil)
		if cores > 1 && (plan.Shards < 2*cores || plan.Shards >= 4*cores) {
			t.Errorf("%d cores get %v", cores, plan)
		}
	}
}

func TestPlanForOddMachines(t *testing.T) {
	for cpu, want := range map[shard.CPU]shard.Plan{
		{}:                                           {Shards: 1, Stride: 128},
		{Procs: -1, Cores: -1, CacheLine: -1}:        {Shards: 1, Stride: 128},
		{Procs: 1, Cores: 64, CacheLine: 64}:         {Shards: 1, Stride: 64},
		{Procs: 64, Cores: 2, CacheLine: 128}:        {Shards: 4, Stride: 128},
		{Cores: 3, CacheLine: 48}:                    {Shards: 8, Stride: 64},
		{Procs: 8, CacheLine: 64, PairedLines: true}: {Shards: 16, Stride: 128},
		{Procs: math.MaxInt, Cores: math.MaxInt, CacheLine: math.MaxInt, PairedLines: true}: {Shards: 1024, Stride: 4096},
	} {
		check.Equal(t, cpu.String(), cpu.Plan(), want)
	}
}

func TestDetectSeesGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	check.Equal(t, "shards", shard.Detect().Plan().Shards, 1)
}
