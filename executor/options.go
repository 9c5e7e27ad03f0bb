package executor

import (
	"cmp"
	"fmt"
	"time"

	"github.com/pawl/pawl"
)

const maxPriority = 100

// call is a way of handing in a task, or a set of them.
type call uint8

const (
	callSubmit call = 1 << iota
	callAfter
	callAt
	callEvery
	callQueue

	anyCall = callSubmit | callAfter | callAt | callEvery | callQueue
)

func (c call) String() string {
	return map[call]string{callSubmit: "Executor.Submit", callAfter: "After", callAt: "At", callEvery: "Every", callQueue: "a Queue"}[c]
}

// Option configures one task. An option that means nothing to the call is an error that wraps [pawl.ErrInvalid].
type Option struct {
	name  string
	calls call
	apply func(*spec) error
}

func (s *spec) configure(c call, opts []Option) error {
	for _, o := range opts {
		switch {
		case o.apply == nil:
			return fmt.Errorf("%w option: it is the zero Option", pawl.ErrInvalid)
		case o.calls&c == 0:
			return fmt.Errorf("%w option: %s means nothing to %v", pawl.ErrInvalid, o.name, c)
		}
		if err := o.apply(s); err != nil {
			return err
		}
	}
	return nil
}

// newTask returns a task that has the given spec, or a copy of it with the options applied.
func newTask(run Task, base *spec, c call, opts []Option) (*task, error) {
	if run == nil {
		return nil, errNilTask
	}
	if len(opts) > 0 {
		own := *base
		if err := own.configure(c, opts); err != nil {
			return nil, err
		}
		base = &own
	}
	return &task{run: run, spec: base}, nil
}

// Key is passed to a queue's Gate, and comes back in a [TaskError]. A key that must wait delays no other.
func Key(k string) Option {
	return Option{"Key", callQueue, func(s *spec) error {
		s.key = k
		return nil
	}}
}

// Cost is the tokens that a task asks of its queue's Gate. 0 means 1, the default.
func Cost(n int64) Option {
	return Option{"Cost", callQueue, func(s *spec) error {
		s.cost = cmp.Or(n, 1)
		return notNegative("option", "Cost", n)
	}}
}

// Priority orders a queue's tasks: of those that may start, the highest goes first. It is from -100 to 100, by default 0.
// A steady supply of higher priorities starves the lower ones; MaxAge bounds their wait.
func Priority(p int) Option {
	return Option{"Priority", callQueue, func(s *spec) error {
		if s.priority = p; p < -maxPriority || p > maxPriority {
			return fmt.Errorf("%w option: Priority is %d, want %d to %d", pawl.ErrInvalid, p, -maxPriority, maxPriority)
		}
		return nil
	}}
}

// Tag is a value of the caller's that comes back in a [TaskError] and a [Run].
func Tag(v any) Option {
	return Option{"Tag", anyCall, func(s *spec) error {
		s.tag = v
		return nil
	}}
}

// Timeout ends the context of each run d after its start. A task that ignores its context goes on.
func Timeout(d time.Duration) Option {
	return Option{"Timeout", anyCall, func(s *spec) error {
		if s.timeout = d; d <= 0 {
			return fmt.Errorf("%w option: Timeout is %v, want more than 0", pawl.ErrInvalid, d)
		}
		return nil
	}}
}

// Jitter makes the delay of After, or each period of Every, a random length within spread of its base.
// The spread must not exceed the base.
func Jitter(spread time.Duration) Option {
	return Option{"Jitter", callAfter | callEvery, func(s *spec) error {
		s.jitter = spread
		return notNegative("option", "Jitter", spread)
	}}
}
