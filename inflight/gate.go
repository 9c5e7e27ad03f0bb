package inflight

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

// ErrRefused is wrapped by every refusal. One for want of room in the line or the table also wraps [pawl.ErrFull],
// and one of a caller who could not finish by its deadline [context.DeadlineExceeded].
var ErrRefused = errors.New("inflight: too much work is in flight")

var (
	errLineFull        = fmt.Errorf("%w: %w", ErrRefused, pawl.ErrFull)
	errTableFull       = fmt.Errorf("%w: all of MaxKeys have work: %w", ErrRefused, pawl.ErrFull)
	errTooLate   error = timeoutError{fmt.Errorf("%w, and the work could not end in time: %w", ErrRefused, context.DeadlineExceeded)}
)

// timeoutError has the method by which package net tells a timeout.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }

func (timeoutError) Timeout() bool { return true }

// Gate is a limit on work in flight, wherever it keeps its count.
type Gate interface {
	// Admit returns a permit, which the caller must end. Its error wraps [ErrRefused], or is ctx's, or says why there is no answer.
	Admit(ctx context.Context, r Request) (Permit, error)
}

// Request asks for one place.
type Request struct {
	// Key is whose limit the work counts against. A [Limiter] ignores it.
	Key string
	// Limit, if it is positive, is the key's limit in place of the gate's own, until its next request.
	// A [Limiter] and an adaptive limit ignore it.
	Limit int
	// MaxWait is how long the caller may wait in line, within its context's deadline. With 0 it does not.
	MaxWait time.Duration
	// Priority orders the line: the highest is served first and shed last. It is from -100 to 100, and beyond that counts as the bound.
	Priority int
}

// Stats describes a gate.
type Stats struct {
	// Limit is the present limit. Of several keys, it is the highest.
	Limit int
	// InFlight counts the permits that have not ended, and Waiting the callers in line.
	InFlight, Waiting int
	// Refused counts all refusals so far, and Overloads the calls of [Permit.Overloaded].
	Refused, Overloads int64
}

// counts is what outlasts the keys of a table.
type counts struct{ refused, overloads atomic.Int64 }

func (c *counts) stats() Stats {
	return Stats{Refused: c.refused.Load(), Overloads: c.overloads.Load()}
}
