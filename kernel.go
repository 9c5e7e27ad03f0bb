package pawl

import (
	"fmt"
	"math"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/tick"
)

const maxRules = 64

// shape is the form of a policy's state.
type shape uint8

const (
	shapeWord shape = iota // One word, changed by CAS.
	shapeWide              // Further words, changed by whoever holds the first.
	shapeNone              // Unlimited keeps no state.
)

// kernel is a policy compiled for one epoch. It is immutable.
type kernel struct {
	shape shape
	// fleeting is set if the clock's bounds would seldom settle a decision, as when the whole bucket refills between them.
	fleeting bool
	// dated is set if a token's date decides its window, or the gap to the next. It is for shapeWord.
	dated bool
	// smooth is set for a lone word that is neither.
	smooth bool
	// queue is the furthest that a leaky bucket books ahead, or tick.Never. queueRule is the index of that bucket's rule.
	queueRule uint8
	limit     int64
	meter     atomic.Meter   // For shapeWord.
	set       *multiword.Set // For shapeWide.
	queue     time.Duration
	policy    Policy
}

func compile(p Policy, epoch time.Time) (*kernel, error) {
	k := new(kernel)
	return k, k.compile(p, epoch)
}

func (k *kernel) compile(p Policy, epoch time.Time) (err error) {
	k.shape, k.limit, k.queue, k.policy = shapeNone, math.MaxInt64, tick.Never, p
	switch {
	case p.len() == 0:
		return fmt.Errorf("%w policy: it is the zero Policy, or All of nothing or of a zero Policy", ErrInvalid)
	case p.len() > maxRules:
		return fmt.Errorf("%w policy: it has %d rules, want at most %d", ErrInvalid, p.len(), maxRules)
	case Kind(p.packed[0]) == KindUnlimited:
		return nil
	}
	var members []multiword.Member
	for i := range p.len() {
		rule := p.rule(i)
		var member multiword.Member
		if spec := &kinds[rule.Kind]; spec.meter != nil {
			err = k.compileMeter(rule, epoch)
			if p.len() > 1 {
				member = multiword.Bucket(k.meter, k.dated)
			}
		} else {
			member, err = spec.member(rule, unixPhase(epoch, rule.Rate.Per))
			k.fleeting = k.fleeting || !spec.steps
		}
		if err != nil {
			return fmt.Errorf("%w policy: %v: %w", ErrInvalid, rule.Kind, err)
		}
		if member != nil {
			members = append(members, member)
		}
		if rule.Kind == KindLeakyBucket {
			// Round up: the last place in the queue must be within reach.
			if queue := tick.Duration(tick.MulDivUp(uint64(rule.Param), uint64(rule.Rate.Per), uint64(rule.Rate.Count))); queue < k.queue {
				k.queue, k.queueRule = queue, uint8(i)
			}
		}
	}
	if members == nil {
		k.shape, k.limit, k.smooth = shapeWord, k.meter.Limit(), !k.dated && !k.fleeting
	} else {
		k.shape, k.set = shapeWide, multiword.NewSet(members)
		k.limit = k.set.Limit()
	}
	return nil
}

func (k *kernel) compileMeter(rule Rule, epoch time.Time) (err error) {
	spec := &kinds[rule.Kind]
	var phase time.Duration
	if spec.steps {
		phase = unixPhase(epoch, rule.Rate.Per)
	}
	if k.meter, err = spec.meter(rule, phase); err != nil {
		return err
	}
	burst := k.meter.Limit()
	k.dated = spec.steps || burst == 1
	refillsAtOnce := tick.Mul(uint64(burst), uint64(rule.Rate.Per)) < tick.Mul(uint64(rule.Rate.Count), uint64(8*clock.Slack))
	k.fleeting = k.fleeting || refillsAtOnce && !spec.steps
	return nil
}

// Width, Fresh, FreshAt and Forgotten make a kernel a table.Regime.
func (k *kernel) Width() int {
	if k.shape == shapeWide {
		return k.set.Size()
	}
	return 0
}

func (k *kernel) Fresh(words []uint64, floor time.Duration) (word atomic.State) {
	if k.shape == shapeWide {
		k.set.Reset(words, floor)
	} else {
		word, _ = k.meter.Take(0, floor, 0)
	}
	return word
}

func (k *kernel) FreshAt(word atomic.State, words []uint64) time.Duration {
	if k.shape == shapeWide {
		return k.set.FreshAt(words)
	}
	return k.meter.FullAt(word)
}

func (*kernel) Forgotten([]uint64) {}

// freshCell returns a private state that is full from the time floor on.
func (k *kernel) freshCell(floor time.Duration) cell {
	c := cell{kernel: k}
	if k.shape == shapeWide {
		c.words = make([]uint64, k.Width())
	}
	c.word = k.Fresh(c.words, floor)
	return c
}

func unixPhase(epoch time.Time, per time.Duration) time.Duration {
	return max(time.Duration(epoch.UnixNano())%max(per, 1), 0)
}
