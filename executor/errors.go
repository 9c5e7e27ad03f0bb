package executor

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/pawl/pawl"
)

var (
	// ErrFull means that a queue or the executor had no room: for a new task, or under [DropOldest] for an old one. It wraps [pawl.ErrFull].
	ErrFull error = noRoomError{}
	// ErrClosed means that Shutdown or Stop refused or dropped the task.
	ErrClosed = errors.New("executor: shut down")
	// ErrExpired means that the task waited longer than its queue's MaxAge.
	ErrExpired = errors.New("executor: the task waited longer than MaxAge")
	// ErrCancelled is the result of a task that a Cancel has stopped, or another of its [ID] has replaced.
	ErrCancelled = errors.New("executor: the task was cancelled")
	// ErrDeadlock means that a task has called a Wait which could not end before the task itself has.
	ErrDeadlock = errors.New("executor: the wait can never end")
	// ErrGate wraps the error of a queue's Gate. It is the one report that does not end a task: the queue asks again.
	ErrGate = errors.New("executor: the gate gave no answer")

	errNilTask = fmt.Errorf("%w task: it is nil", pawl.ErrInvalid)
	errGoexit  = errors.New("executor: runtime.Goexit was called")
)

type noRoomError struct{}

func (noRoomError) Error() string { return "executor: no room for the task" }

func (noRoomError) Unwrap() error { return pawl.ErrFull }

// TaskError reports a task that failed or was dropped. Its text has no ID or tag, and only the start of a long key: any may be a secret.
type TaskError struct {
	// Key, ID and Tag are the values of the task's options.
	Key string
	ID  string
	Tag any
	Err error
}

func (e *TaskError) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("task: %v", e.Err)
	}
	return fmt.Sprintf("task with key %q: %v", pawl.RedactKey(e.Key), e.Err)
}

// Unwrap returns Err.
func (e *TaskError) Unwrap() error { return e.Err }

// PanicError is the error of a task or a gate that panicked.
type PanicError struct {
	// Value is what was passed to panic.
	Value any
	// Stack is the trace of the goroutine at the panic.
	Stack []byte
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// guard calls f, and then after, with the error of a panic or Goexit if there was one.
func guard(f func(), after func(interrupted error)) {
	returned := false
	defer func() {
		if returned {
			after(nil)
		} else {
			after(interruption(recover(), debug.Stack()))
		}
	}()
	f()
	returned = true
}

// interruption returns the error of a call that did not return, given what recover said.
func interruption(recovered any, stack []byte) error {
	if recovered == nil {
		return errGoexit
	}
	return &PanicError{Value: recovered, Stack: stack}
}

func notNegative[N ~int | ~int64](owner, field string, value N) error {
	if value < 0 {
		return fmt.Errorf("%w %s: %s is %v, want at least 0", pawl.ErrInvalid, owner, field, value)
	}
	return nil
}

// gateError is both [ErrGate] and the gate's own error. It formats that only when asked, as doing so runs the user's code.
type gateError struct{ cause error }

func (e *gateError) Error() string { return fmt.Sprintf("%v: %v", ErrGate, e.cause) }

func (e *gateError) Unwrap() []error { return []error{ErrGate, e.cause} }
