// Package bench measures pawl beside its peers. It has only benchmarks; "make bench" runs and compares them.
//
// Each is named Benchmark<Work>/impl=<name>, reports a metric that proves its regime, and gives each peer its best use.
package bench
