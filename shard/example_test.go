package shard_test

import (
	"fmt"

	"github.com/pawl/pawl/shard"
)

func ExampleCPU_Plan() {
	plan := shard.CPU{Procs: 16, Cores: 64, CacheLine: 64, PairedLines: true}.Plan()
	fmt.Println(plan.Shards, plan.Stride)
	// Output: 32 128
}
