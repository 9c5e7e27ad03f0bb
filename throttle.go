package pawl

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"math"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/limiter"
)

// NewReader returns a reader that spends one of g's tokens on each byte. A Read returns at most g's Limit.
// Its requests have the empty key, so for a limit for each user, give it a [Wrap] whose Key returns the user.
//
// It reads first and waits after, so a short read costs only what it got. Under a window, it returns what is left of that at once,
// and keeps the rest for the next Read. If the wait fails as [Wait] does, it charges and returns the bytes that it has,
// with the error, and reads no more.
func NewReader(ctx context.Context, r io.Reader, g Gate) io.Reader {
	return &reader{source: r, throttle: newThrottle(ctx, g)}
}

type reader struct {
	source io.Reader
	throttle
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
		r.failed = r.usable()
	}
	if r.failed != nil {
		return 0, r.failed
	}
	var n int
	n, r.sourceErr = r.source.Read(p[:r.clamp(len(p))])
	paid := r.pay(n)
	r.unpaid.Write(p[paid:n])
	return paid, r.finalError()
}

// pay returns how many of n bytes may be returned. After a failure that is all of them, on credit.
func (r *reader) pay(n int) (paid int) {
	if r.failed == nil && n > 0 {
		paid, r.failed = r.waitForSome(n)
	}
	if r.failed != nil {
		r.adjust(n)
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

// NewWriter returns a writer that spends one of g's tokens on each byte, and splits a Write into pieces of g's Limit at most.
// Its key is as in [NewReader]. If a wait fails as [Wait] does, Write returns the count written so far with the error.
func NewWriter(ctx context.Context, w io.Writer, g Gate) io.Writer {
	return &writer{sink: w, throttle: newThrottle(ctx, g)}
}

type writer struct {
	sink io.Writer
	throttle
}

func (w *writer) Write(p []byte) (written int, err error) {
	for written < len(p) {
		paid, err := w.waitForSome(len(p) - written)
		if err != nil {
			return written, err
		}
		n, err := w.sink.Write(p[written : written+paid])
		written += n
		w.adjust(n - paid)
		if err == nil && n < paid {
			err = io.ErrShortWrite
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// throttle pays for bytes at a gate.
type throttle struct {
	ctx context.Context
	// ops is nil for a nil gate.
	ops *gate.Ops
	// The rest is for a gate that is no local limiter, and comes from its last answer. limit is 0 until there has been one.
	// rest is what a whole piece has left of a window, which the next piece is cut to, or else 0.
	limit, rest int64
}

func newThrottle(ctx context.Context, g Gate) throttle {
	t := throttle{ctx: ctx, ops: new(gate.Ops)}
	if !findOps(g, t.ops) {
		t.ops = nil
	}
	return t
}

func (t *throttle) usable() error {
	if t.ops == nil {
		return errNilGate
	}
	return t.ctx.Err()
}

// clamp returns as much of n as can be taken at once, as far as that is known.
func (t *throttle) clamp(n int) int {
	if t.ops.Store != nil {
		return int(min(int64(n), t.ops.Store.Policy().Limit))
	}
	if t.limit == 0 {
		d, _ := layers.Peek(t.ctx, t.ops, "") // A gate that cannot tell will refuse a piece that is too large.
		t.limit = cmp.Or(d.Limit, math.MaxInt64)
	}
	return int(min(int64(n), t.limit))
}

// waitForSome waits for as many of n tokens as can be taken at once, or for what is left of a window if that is less.
func (t *throttle) waitForSome(n int) (int, error) {
	if err := t.usable(); err != nil {
		return 0, err
	}
	for {
		whole := int64(t.clamp(n))
		piece := min(whole, cmp.Or(t.rest, whole))
		result := t.ops.WaitForSome(t.ctx, piece)
		t.rest = 0
		if result.Limit > 0 && !result.Degraded {
			t.limit = result.Limit
		}
		if result.Allowed && piece == whole && t.ops.Store == nil {
			t.rest = t.leftAfter(piece, &result.Decision)
		}
		if !result.Never || int64(t.clamp(n)) >= piece {
			return int(result.Cost), limiter.WaitError(&result, piece)
		}
	}
}

// leftAfter returns what a piece has left of a window. A permit that was booked ahead does not say, so the gate is then asked.
func (t *throttle) leftAfter(piece int64, d *limiter.Decision) int64 {
	if d.Remaining > 0 || d.Delay == 0 || d.Degraded || piece >= t.limit {
		return d.Remaining
	}
	if source, ok := t.ops.Bare.(policySource); ok && source.Policy().rules.Soonest(piece+1) > 0 {
		return 0 // No more than the piece can have come at once.
	}
	now, _ := layers.Peek(t.ctx, t.ops, "") // A gate that cannot tell gives 0.
	return now.Remaining
}

// adjust charges a positive n and refunds a negative one, if the gate can. It is for a call that has an error of its own to report.
func (t *throttle) adjust(n int) {
	if n != 0 {
		_ = layers.Adjust(context.WithoutCancel(t.ctx), t.ops, "", int64(n))
	}
}
