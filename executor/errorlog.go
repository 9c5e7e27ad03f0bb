package executor

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/pawl/pawl"
)

var logPolicy = pawl.GCRA(pawl.PerSecond(1), 10)

// errorLog writes to the default slog logger within logPolicy, and counts what it leaves out.
type errorLog struct {
	// first makes the limiter, which most executors never need.
	first      sync.Once
	limiter    *pawl.Limiter
	suppressed atomic.Int64
}

func (l *errorLog) report(failure *TaskError) {
	l.write("executor: task error", failure.Err, slog.String("key", pawl.RedactKey(failure.Key)))
}

// callbackFailed logs the panic or Goexit of a callback, if there was one. OnError cannot be trusted with it.
func (l *errorLog) callbackFailed(name string, err error) {
	if err != nil {
		l.write("executor: a callback did not return", err, slog.String("callback", name))
	}
}

func (l *errorLog) write(message string, err error, attrs ...slog.Attr) {
	l.first.Do(func() { l.limiter, _ = pawl.New(logPolicy) }) // The policy is valid.
	if !l.limiter.Allow() {
		l.suppressed.Add(1)
		return
	}
	attrs = append(attrs, slog.Any("error", err), slog.Int64("suppressed", l.suppressed.Swap(0)))
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		attrs = append(attrs, slog.String("stack", string(panicked.Stack)))
	}
	slog.LogAttrs(context.Background(), slog.LevelError, message, attrs...)
}

// flush logs the count of what has been left out since the last line.
func (l *errorLog) flush() {
	if suppressed := l.suppressed.Swap(0); suppressed > 0 {
		slog.Error("executor: more task errors were not logged", "suppressed", suppressed)
	}
}
