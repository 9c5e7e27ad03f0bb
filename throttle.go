package pawl

import (
	"context"
	"errors"
	"io"
)

// NewReader returns a reader that spends one of l's tokens on each byte. A Read returns at most l's Limit.
//
// It reads first and waits after, so a short read costs only what it got. If the wait fails as [Limiter.WaitN] does,
// Read returns the bytes with the error, charges them, and reads no more.
func NewReader(ctx context.Context, r io.Reader, l *Limiter) io.Reader {
	return &reader{ctx: ctx, source: r, limiter: l}
}

type reader struct {
	ctx     context.Context
	source  io.Reader
	limiter *Limiter
	// failed is the error of the wait that ended reading.
	failed error
}

func (r *reader) Read(p []byte) (int, error) {
	if r.failed == nil {
		r.failed = r.ctx.Err()
	}
	if r.failed != nil {
		return 0, r.failed
	}
	n, err := r.source.Read(p[:r.limiter.clamp(len(p))])
	for unpaid := n; unpaid > 0; {
		var paid int
		if paid, r.failed = r.limiter.waitForSome(r.ctx, unpaid); r.failed != nil {
			r.limiter.Charge(int64(unpaid))
			return n, r.failed
		}
		unpaid -= paid
	}
	return n, err
}

// NewWriter returns a writer that spends one of l's tokens on each byte, and splits a Write into pieces of l's Limit.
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
func (l *Limiter) clamp(n int) int { return int(min(int64(n), l.current.Load().kernel.limit)) }

// waitForSome waits for as many of n tokens as can be taken at once.
func (l *Limiter) waitForSome(ctx context.Context, n int) (int, error) {
	for {
		some := l.clamp(n)
		// The cost is above the limit only if the policy changed in between.
		if err := l.WaitN(ctx, int64(some)); !errors.Is(err, errAboveLimit) {
			return some, err
		}
	}
}
