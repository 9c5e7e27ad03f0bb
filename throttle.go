package pawl

import (
	"bytes"
	"cmp"
	"context"
	"io"
)

// NewReader returns a reader that spends one of l's tokens on each byte. A Read returns at most l's Limit.
//
// It reads first and waits after, so a short read costs only what it got. Under a window, it returns what is left of that at once,
// and keeps the rest for the next Read. If the wait fails as [Limiter.WaitN] does, it charges and returns the bytes that it has,
// with the error, and reads no more.
func NewReader(ctx context.Context, r io.Reader, l *Limiter) io.Reader {
	return &reader{ctx: ctx, source: r, limiter: l}
}

type reader struct {
	ctx     context.Context
	source  io.Reader
	limiter *Limiter
	// unpaid is bytes that have been read and not yet returned. sourceErr is the error that came with them.
	unpaid    bytes.Buffer
	sourceErr error
	// failed is the error of the wait that ended reading.
	failed error
}

func (r *reader) Read(p []byte) (int, error) {
	if r.unpaid.Len() > 0 {
		n, _ := r.unpaid.Read(p[:r.pay(min(len(p), r.unpaid.Len()))]) // It is not empty.
		return n, r.finalError()
	}
	if r.failed == nil {
		r.failed = r.ctx.Err()
	}
	if r.failed != nil {
		return 0, r.failed
	}
	var n int
	n, r.sourceErr = r.source.Read(p[:r.limiter.clamp(len(p))])
	paid := r.pay(n)
	r.unpaid.Write(p[paid:n])
	return paid, r.finalError()
}

// pay returns how many of n bytes may be returned. After a failure that is all of them, on credit.
func (r *reader) pay(n int) (paid int) {
	if r.failed == nil && n > 0 {
		paid, r.failed = r.limiter.waitForSome(r.ctx, n)
	}
	if r.failed != nil {
		r.limiter.Charge(int64(n))
		return n
	}
	return paid
}

// finalError returns the error that is to come with the last of the bytes that have been read.
func (r *reader) finalError() error {
	if r.unpaid.Len() > 0 {
		return nil
	}
	return cmp.Or(r.failed, r.sourceErr)
}

// NewWriter returns a writer that spends one of l's tokens on each byte, and splits a Write into pieces of l's Limit at most.
// If a wait fails as [Limiter.WaitN] does, Write returns the count written so far with the error.
func NewWriter(ctx context.Context, w io.Writer, l *Limiter) io.Writer {
	return &writer{ctx: ctx, sink: w, limiter: l}
}

type writer struct {
	ctx     context.Context
	sink    io.Writer
	limiter *Limiter
}

func (w *writer) Write(p []byte) (written int, err error) {
	for written < len(p) {
		paid, err := w.limiter.waitForSome(w.ctx, len(p)-written)
		if err != nil {
			return written, err
		}
		n, err := w.sink.Write(p[written : written+paid])
		written += n
		w.limiter.Refund(int64(paid - n))
		if err == nil && n < paid {
			err = io.ErrShortWrite
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// clamp returns as much of n as can be taken at once.
func (l *Limiter) clamp(n int) int { return int(min(int64(n), l.core.Policy().Limit)) }

func (l *Limiter) waitForSome(ctx context.Context, n int) (int, error) {
	some, err := l.core.WaitForSome(ctx, int64(n))
	return int(some), err
}
