// Package inflight limits how much work is in flight at once.
//
// A rate protects a back end only while that keeps its speed. When it slows, the same rate piles up work until nothing ends in time.
// A limit on work in flight admits less as soon as work takes longer.
//
//	limit, err := inflight.New(inflight.Config{}) // It finds its own limit.
//	...
//	permit, err := limit.Acquire(ctx)
//	if err != nil {
//		return err
//	}
//	defer permit.Done()
//
// A [Keyed] has a limit for each key. Both are a [Gate], which the adapters for HTTP and gRPC take.
package inflight
