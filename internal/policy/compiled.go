package policy

import (
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/calendar"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/tick"
)

const maxRules = 64

// Shape is the form of a policy's state.
type Shape uint8

const (
	// OneWord is the state of a lone bucket. It is changed by compare-and-swap.
	OneWord Shape = iota
	// MultiWord has extra words. Whoever holds the first word (see package latch) may change them.
	MultiWord
	// Stateless is the shape of Unlimited.
	Stateless
)

// Compiled is the arithmetic of a policy, for times that count from one epoch. It is immutable once it is shared.
type Compiled struct {
	Shape Shape
	// NeedsExactTime is set if the fast clock's bounds would seldom settle a decision, as when the whole bucket refills between them.
	NeedsExactTime bool
	// DateMatters is set for a OneWord policy in which the date of a token decides its window, or the gap to the next token.
	DateMatters bool
	// Smooth is set for a OneWord policy that is neither. This commonest case has the shortest paths.
	Smooth bool
	// queueRule is the index of the rule that sets QueueTime.
	queueRule uint8
	// Limit is the most tokens that can be taken at once.
	Limit int64
	// Meter is for OneWord, and Set for MultiWord.
	Meter atomic.Meter
	Set   *multiword.Set
	// QueueTime is the furthest ahead that a leaky bucket books, or tick.Never.
	QueueTime time.Duration
	Rules     Rules
}

// Compile returns the arithmetic of some rules. Its error wraps pawl.ErrInvalid.
func Compile(rules Rules, epoch time.Time) (*Compiled, error) {
	c := new(Compiled)
	return c, c.Init(rules, epoch)
}

// Init is Compile into a zero Compiled, for a caller who has the memory.
func (c *Compiled) Init(rules Rules, epoch time.Time) error {
	c.Shape, c.Limit, c.QueueTime, c.Rules = Stateless, math.MaxInt64, tick.Never, rules
	switch {
	case rules.Len() == 0:
		return fmt.Errorf("%w policy: it is the zero Policy, or All of nothing or of a zero Policy", misuse.ErrInvalid)
	case rules.Len() > maxRules:
		return fmt.Errorf("%w policy: it has %d rules, want at most %d", misuse.ErrInvalid, rules.Len(), maxRules)
	case kinds[rules[0]].Stateless:
		return nil
	}
	var members []multiword.Member
	for i := range rules.Len() {
		rule := rules.At(i)
		member, err := c.compileRule(rule, epoch)
		if err != nil {
			return fmt.Errorf("%w policy: %s: %w", misuse.ErrInvalid, rule.Kind.Name, err)
		}
		if member != nil {
			members = append(members, member)
		}
		if rule.Kind.Queues {
			// Round up: the last place in the queue must be within reach.
			if length := tick.Duration(tick.MulDivUp(uint64(rule.Param), uint64(rule.Per), uint64(rule.Count))); length < c.QueueTime {
				c.QueueTime, c.queueRule = length, uint8(i)
			}
		}
	}
	if members == nil {
		c.Shape, c.Limit, c.Smooth = OneWord, c.Meter.Limit(), !c.DateMatters && !c.NeedsExactTime
	} else {
		c.Shape, c.Set = MultiWord, multiword.NewSet(members)
		c.Limit = c.Set.Limit()
	}
	return nil
}

// compileRule returns the rule as a member of a Set. For a policy that is one bucket it returns nil, and leaves the result in Meter.
func (c *Compiled) compileRule(rule Rule, epoch time.Time) (_ multiword.Member, err error) {
	kind := rule.Kind
	if kind.Check != nil {
		if err := kind.Check(rule); err != nil {
			return nil, err
		}
	}
	if kind.Member != nil {
		c.NeedsExactTime = c.NeedsExactTime || !kind.Stepped
		return kind.Member(rule, unixPhase(epoch, rule.Per))
	}
	burst := kind.Burst(rule)
	c.Meter, err = newMeter(rule, burst, epoch)
	refillsAtOnce := tick.Mul(uint64(burst), uint64(rule.Per)) < tick.Mul(uint64(rule.Count), uint64(8*clock.Slack))
	c.DateMatters = kind.Stepped || burst == 1
	c.NeedsExactTime = c.NeedsExactTime || refillsAtOnce && !kind.Stepped
	if err != nil || c.Rules.Len() == 1 {
		return nil, err
	}
	return multiword.Bucket(c.Meter, c.DateMatters), nil
}

const year2000 = 946_684_800

func newMeter(rule Rule, burst int64, epoch time.Time) (atomic.Meter, error) {
	if rule.Kind.Dated {
		scale, fits := tick.Dated(rule.Count, calendar.ID(rule.Param), epoch)
		if !fits {
			return atomic.Meter{}, fmt.Errorf("count is %d, too large to count exactly for 25 years", rule.Count)
		}
		return atomic.Meter(tick.NewBucket(scale, burst)), nil
	}
	if rule.Kind.Stepped {
		return atomic.Stepped(rule.Count, rule.Per, burst, unixPhase(epoch, rule.Per))
	}
	meter, err := atomic.GCRA(rule.Count, rule.Per, burst)
	if err == nil && epoch.Unix() < year2000 { // The usual scale may have run out since then.
		if scale, fits := tick.Lasting(rule.Count, rule.Per, burst); fits {
			meter = atomic.Meter(tick.NewBucket(scale, burst))
		}
	}
	return meter, err
}

// unixPhase returns how long after a multiple of per, in Unix time, the epoch lies.
func unixPhase(epoch time.Time, per time.Duration) time.Duration {
	return max(time.Duration(epoch.UnixNano())%max(per, 1), 0)
}

// SetAside takes some tokens off the burst of a OneWord policy. It reports false, and changes nothing,
// if the tokens of one step would no longer fit: part of every step would then be lost.
func (c *Compiled) SetAside(tokens int64, epoch time.Time) (ok bool, err error) {
	rule, burst := c.Rules.At(0), c.Limit-tokens
	if rule.Kind.Stepped && rule.Count > burst {
		return false, nil
	}
	c.Limit = burst
	c.Meter, err = newMeter(rule, burst, epoch)
	return true, err
}

// Bucket returns Meter in the form whose methods can be inlined.
func (c *Compiled) Bucket() *tick.Bucket { return (*tick.Bucket)(&c.Meter) }

// Width returns the number of a state's extra words. With the next two methods, it makes a Compiled a table.Policy.
func (c *Compiled) Width() int {
	if c.Shape == MultiWord {
		return c.Set.Size()
	}
	return 0
}

// Fresh fills in the extra words of a state that is as good as new from the time floor on, and returns its word.
func (c *Compiled) Fresh(extra []uint64, floor time.Duration) atomic.State {
	if c.Shape == MultiWord {
		c.Set.Reset(extra, floor)
		return 0
	}
	return atomic.State(c.Bucket().StateFullAt(floor))
}

// FreshAt returns the time from which a state is as good as new.
func (c *Compiled) FreshAt(word atomic.State, extra []uint64) time.Duration {
	if c.Shape == MultiWord {
		return c.Set.FreshAt(extra)
	}
	return c.Meter.FullAt(word)
}

// FreshState returns a private state that is as good as new from the time floor on.
func (c *Compiled) FreshState(floor time.Duration) State {
	s := State{Policy: c}
	if c.Shape == MultiWord {
		s.Extra = make([]uint64, c.Width())
	}
	s.Word = c.Fresh(s.Extra, floor)
	return s
}
