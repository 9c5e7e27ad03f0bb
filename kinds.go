package pawl

import (
	"fmt"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/multiword"
)

// kindSpec is all that the package knows about one kind. A new policy is a constructor and a row of kinds.
type kindSpec struct {
	// name and param are the words of the text form.
	name, param string
	// steps is set if Per is a real period, so that 1 per 2 s is not the same as half per second.
	steps bool
	// One of meter and member compiles a rule: the first if its state is one word, the second if it is more.
	// The epoch lies phase after a multiple of Per in Unix time.
	meter  func(r Rule, phase time.Duration) (atomic.Meter, error)
	member func(r Rule, phase time.Duration) (multiword.Member, error)
}

var kinds = [...]kindSpec{
	KindGCRA:           {name: "gcra", param: "burst", meter: smoothMeter},
	KindTokenBucket:    {name: "token-bucket", param: "capacity", meter: tokenMeter},
	KindIntervalBucket: {name: "interval-bucket", param: "capacity", steps: true, meter: intervalMeter},
	KindLeakyBucket:    {name: "leaky-bucket", param: "queue", meter: leakyMeter},
	KindFixedWindow:    {name: "fixed-window", steps: true, meter: windowMeter},
	KindSlidingWindow:  {name: "sliding-window", param: "segments", steps: true, member: slidingMember},
	KindWarmUp:         {name: "warm-up", param: "over", member: warmUpMember},
	KindUnlimited:      {name: "unlimited"},
}

// String returns the kind's name in the text form, such as "token-bucket".
func (k Kind) String() string {
	if k < KindGCRA || int(k) >= len(kinds) {
		return fmt.Sprintf("Kind(%d)", uint8(k))
	}
	return kinds[k].name
}

func smoothMeter(r Rule, _ time.Duration) (atomic.Meter, error) {
	return atomic.GCRA(r.Rate.Count, r.Rate.Per, r.Param)
}

func tokenMeter(r Rule, phase time.Duration) (atomic.Meter, error) {
	if r.Param < 1 {
		return atomic.Meter{}, fmt.Errorf("capacity (the burst) is %d, want at least 1", r.Param)
	}
	return smoothMeter(r, phase)
}

func intervalMeter(r Rule, phase time.Duration) (atomic.Meter, error) {
	return atomic.Stepped(r.Rate.Count, r.Rate.Per, r.Param, phase)
}

func leakyMeter(r Rule, _ time.Duration) (atomic.Meter, error) {
	if r.Param < 0 {
		return atomic.Meter{}, fmt.Errorf("queue is %d, want at least 0", r.Param)
	}
	return atomic.GCRA(r.Rate.Count, r.Rate.Per, 1)
}

func windowMeter(r Rule, phase time.Duration) (atomic.Meter, error) {
	if r.Rate.Count < 1 {
		return atomic.Meter{}, fmt.Errorf("rate count is %d, want at least 1", r.Rate.Count)
	}
	return atomic.Stepped(r.Rate.Count, r.Rate.Per, r.Rate.Count, phase)
}

func slidingMember(r Rule, phase time.Duration) (multiword.Member, error) {
	return multiword.Sliding(r.Rate.Count, r.Rate.Per, r.Param, phase)
}

func warmUpMember(r Rule, _ time.Duration) (multiword.Member, error) {
	return multiword.WarmUp(r.Rate.Count, r.Rate.Per, time.Duration(r.Param))
}
