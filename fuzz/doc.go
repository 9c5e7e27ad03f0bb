// Package fuzz compares pawl with naive models, through its public API. It has only tests.
//
// Each target reads its input as a script of operations. "go test" plays seeded scripts, and "make fuzz" searches for more.
package fuzz
