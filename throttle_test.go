package pawl_test

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestThrottlesPassBuffersLargerThanTheBurst(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), 1010)
	for name, copyAll := range throttledCopies {
		synctest.Test(t, func(t *testing.T) {
			var sink bytes.Buffer
			start := time.Now()
			check.Must(copyAll(t.Context(), &sink, data, limiter("1000/s burst 100")))
			check.Equal(t, name+" copied all", bytes.Equal(sink.Bytes(), data), true)
			check.Equal(t, name+" took", time.Since(start), 10*time.Second)

			sink.Reset()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(1050*ms, cancel)
			n, err := copyAll(ctx, &sink, data, limiter("1000/s burst 100"))
			check.Is(t, err, context.Canceled)
			check.Equal(t, name+" counted what it passed", bytes.Equal(sink.Bytes(), data[:n]) && n >= 1100 && n <= 1200, true)
		})
	}
}

type halfWriter struct{}

func (halfWriter) Write(p []byte) (int, error) { return len(p) / 2, nil }

func TestThrottlesChargeOnlyTheBytesThatPass(t *testing.T) {
	l := limiter("0/s burst 100")
	check.Equal(t, "read", check.Must(pawl.NewReader(t.Context(), strings.NewReader("abc"), l).Read(make([]byte, 50))), 3)
	check.Is(t, check.Error(pawl.NewWriter(t.Context(), halfWriter{}, l).Write(make([]byte, 20))), io.ErrShortWrite)
	check.Equal(t, "remaining", l.Peek().Remaining, 87)
}

var throttledCopies = map[string]func(context.Context, io.Writer, []byte, pawl.Gate) (int64, error){
	"reader": func(ctx context.Context, w io.Writer, data []byte, g pawl.Gate) (int64, error) {
		return io.Copy(w, pawl.NewReader(ctx, bytes.NewReader(data), g))
	},
	"writer": func(ctx context.Context, w io.Writer, data []byte, g pawl.Gate) (int64, error) {
		return io.Copy(pawl.NewWriter(ctx, w, g), bytes.NewReader(data))
	},
}

func TestThrottlesKeepTheRateOfAnyGate(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), 210)
	for name, copyAll := range throttledCopies {
		for text, want := range map[string]time.Duration{"1000/s burst 100": 2 * time.Second, "fixed-window 300/s": 6 * time.Second} {
			t.Run(name+" at "+text, func(t *testing.T) {
				eachGate(t, func(t *testing.T, newGate gateMaker) {
					var sink bytes.Buffer
					g, start := newGate(text), time.Now()
					check.Must(copyAll(t.Context(), &sink, data, keyedAs(g, "k")))
					check.Equal(t, "copied all", bytes.Equal(sink.Bytes(), data), true)
					// A gate of one's own tells its Limit only by refusing, so the first read can leave part of a window unused.
					late, mostLate := time.Since(start)-want, time.Duration(0)
					if check.Error(pawl.Peek(t.Context(), g, "k")) != nil {
						mostLate = want / 6
					}
					if late < 0 || late > mostLate {
						t.Errorf("it took %v, want %v", want+late, want)
					}
					check.Equal(t, "the key has paid", left(g, "k") < 100 || late > 0, true)
				})
			})
		}
	}
}

func TestThrottlesRefundAShortWriteAtAnyGateThatCan(t *testing.T) {
	eachGate(t, func(t *testing.T, newGate gateMaker) {
		g, want := newGate("100/h"), int64(90)
		if _, isOpaque := g.(*opaque); isOpaque {
			want = 80
		}
		check.Is(t, check.Error(pawl.NewWriter(t.Context(), halfWriter{}, keyedAs(g, "k")).Write(make([]byte, 20))), io.ErrShortWrite)
		check.Equal(t, "left", left(g, "k"), want)
	})
}

func TestThrottlesOfANilGatePassNothing(t *testing.T) {
	for name, copyAll := range throttledCopies {
		for _, g := range []pawl.Gate{nil, (*pawl.Limiter)(nil)} {
			n, err := copyAll(t.Context(), io.Discard, []byte("abc"), g)
			check.Is(t, err, pawl.ErrInvalid, "nil")
			check.Equal(t, name+" passed", n, 0)
		}
	}
}
