// Package check holds the few helpers that the tests of every package need.
package check

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// Must returns the value of a call that the test needs to succeed.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// Same fails the test unless the slices have the same elements in the same order.
func Same[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Is fails the test unless err wraps target, or both are nil, and err mentions each of the words.
func Is(t testing.TB, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got the error %v, want %v", err, target)
		return
	}
	Mentions(t, err, words...)
}

// Mentions fails the test unless the text of err has each of the words.
func Mentions(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got the error %v, want one that mentions %q", err, word)
		}
	}
}

// Error returns the error of a call whose value does not matter.
func Error[T any](_ T, err error) error { return err }

// Heap returns the bytes of the objects that are reachable.
func Heap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Eventually polls until the condition gives no error. It is for real servers, which no synctest bubble can hold.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatalf("after 30 s: %v", err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Size returns the size of a load: n, or a tenth of it under -short. The race detector slows a test by more than that.
func Size(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

// NeedsFullSize skips a test under -short. It is for those that weigh memory or measure a long-run rate, which a small load would not show.
func NeedsFullSize(t testing.TB) {
	if testing.Short() {
		t.Skip("too large for -short")
	}
}
