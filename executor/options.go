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
	callOn
	callQueue

	anyCall = callSubmit | callAfter | callAt | callEvery | callOn | callQueue
)

func (c call) String() string {
	return map[call]string{callSubmit: "Executor.Submit", callAfter: "After", callAt: "At", callEvery: "Every", callOn: "On", callQueue: "a Queue"}[c]
}

// Option configures one task. An option that means nothing to the call is an error that wraps [pawl.ErrInvalid].
type Option struct {
	kind *optionKind
	argument
}

// optionKind is what all options of one name have in common. With the argument apart, making one allocates nothing.
type optionKind struct {
	name  string
	calls call
	apply func(*spec, argument) error
}

// argument has the fields that its option's kind needs.
type argument struct {
	_             [0]func() // Keeps Option from being comparable, so that what it holds is free to change.
	text          string
	tag           any
	number        int64
	span, longest time.Duration
}

func (s *spec) configure(c call, opts []Option) error {
	for i := range opts {
		o := &opts[i]
		switch {
		case o.kind == nil:
			return fmt.Errorf("%w option: it is the zero Option", pawl.ErrInvalid)
		case o.kind.calls&c == 0:
			return fmt.Errorf("%w option: %s means nothing to %v", pawl.ErrInvalid, o.kind.name, c)
		}
		if err := o.kind.apply(s, o.argument); err != nil {
			return err
		}
	}
	return nil
}

// newTask returns a task that has the given spec, or a copy of it with the options applied.
func newTask(run Task, base *spec, c call, opts []Option) (*task, error) {
	switch {
	case run == nil:
		return nil, errNilTask
	case len(opts) == 0:
		return &task{run: run, spec: base}, nil
	}
	var t *task
	// One allocation holds all that the options need.
	if base.extras == &noExtras && needExtras(opts) {
		all := &struct {
			task
			own    spec
			extras extras
		}{own: *base}
		t, all.spec, all.own.extras = &all.task, &all.own, &all.extras
	} else {
		both := &struct {
			task
			own spec
		}{own: *base}
		t, both.spec = &both.task, &both.own
	}
	t.run = run
	return t, t.spec.configure(c, opts)
}

func needExtras(opts []Option) bool {
	for i := range opts {
		if kind := opts[i].kind; kind == &timeoutOption || kind == &retryOption || kind == &valuesOption {
			return true
		}
	}
	return false
}

// Key is passed to a queue's Gate, and comes back in a [TaskError]. Keys take turns, and one that must wait delays no other.
// It is also what PerKey, KeyCapacity, Ordered, Weight, Pause and Cancel go by. Tasks without one share the empty key.
func Key(k string) Option { return Option{&keyOption, argument{text: k}} }

var keyOption = optionKind{"Key", callQueue, func(s *spec, a argument) error {
	s.key, s.flow = a.text, nil
	return nil
}}

// Cost is the tokens that a task asks of its queue's Gate. 0 means 1, the default.
func Cost(n int64) Option { return Option{&costOption, argument{number: n}} }

var costOption = optionKind{"Cost", callQueue, func(s *spec, a argument) error {
	s.cost = cmp.Or(a.number, 1)
	return notNegative("option", "Cost", a.number)
}}

// Priority orders a queue's tasks: of those that may start, the highest goes first. It is from -100 to 100, by default 0.
// A steady supply of higher priorities starves the lower ones; MaxAge bounds their wait.
func Priority(p int) Option { return Option{&priorityOption, argument{number: int64(p)}} }

var priorityOption = optionKind{"Priority", callQueue, func(s *spec, a argument) error {
	if a.number < -maxPriority || a.number > maxPriority {
		return fmt.Errorf("%w option: Priority is %d, want %d to %d", pawl.ErrInvalid, a.number, -maxPriority, maxPriority)
	}
	s.priority = int32(a.number)
	return nil
}}

// Tag is a value of the caller's that comes back in a [TaskError] and a [Run].
func Tag(v any) Option { return Option{&tagOption, argument{tag: v}} }

var tagOption = optionKind{"Tag", anyCall, func(s *spec, a argument) error {
	s.tag = a.tag
	return nil
}}

// Timeout ends the context of each run d after its start. A task that ignores its context goes on.
func Timeout(d time.Duration) Option { return Option{&timeoutOption, argument{span: d}} }

var timeoutOption = optionKind{"Timeout", anyCall, func(s *spec, a argument) error {
	if a.span <= 0 {
		return fmt.Errorf("%w option: Timeout is %v, want more than 0", pawl.ErrInvalid, a.span)
	}
	s.ownExtras().timeout = a.span
	return nil
}}

// Jitter makes the delay of After, or each period of Every, a random length within spread of its base. The spread must not exceed the base.
//
// In a queue, the task is due at a random time within spread of that of its At, but not in the past. After a Submit, that is within spread from now.
func Jitter(spread time.Duration) Option { return Option{&jitterOption, argument{span: spread}} }

var jitterOption = optionKind{"Jitter", callAfter | callEvery | callQueue, func(_ *spec, a argument) error {
	return notNegative("option", "Jitter", a.span)
}}

// jitterOf returns the spread of the last Jitter. A task has no use for it, so a spec does not keep it.
func jitterOf(opts []Option) (spread time.Duration) {
	for i := range opts {
		if opts[i].kind == &jitterOption {
			spread = opts[i].span
		}
	}
	return spread
}
