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
	for name, copyAll := range map[string]func(context.Context, io.Writer, *pawl.Limiter) (int64, error){
		"reader": func(ctx context.Context, w io.Writer, l *pawl.Limiter) (int64, error) {
			return io.Copy(w, pawl.NewReader(ctx, bytes.NewReader(data), l))
		},
		"writer": func(ctx context.Context, w io.Writer, l *pawl.Limiter) (int64, error) {
			return io.Copy(pawl.NewWriter(ctx, w, l), bytes.NewReader(data))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sink bytes.Buffer
			start := time.Now()
			check.Must(copyAll(t.Context(), &sink, limiter("1000/s burst 100")))
			check.Equal(t, name+" copied all", bytes.Equal(sink.Bytes(), data), true)
			check.Equal(t, name+" took", time.Since(start), 10*time.Second)

			sink.Reset()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(1050*ms, cancel)
			n, err := copyAll(ctx, &sink, limiter("1000/s burst 100"))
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
