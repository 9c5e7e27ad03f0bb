package fuzz

import (
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/pawl/pawl"
)

const never = time.Duration(math.MaxInt64)

// phase returns how far into a period of Unix time a bubble starts.
func phase(r pawl.Rule) time.Duration {
	return time.Duration(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()) % r.Rate.Per
}

// model is one rule, written for clarity alone. Times count from the start of the bubble.
// Changes return a new model.
type model interface {
	limit() int64
	// earliest returns the time from which n tokens are admitted. It may be in the past.
	earliest(n int64) time.Duration
	charge(at time.Duration, n int64) model
	refund(now time.Duration, n int64) model
	carry(now time.Duration, to pawl.Rule) model
}

// bias makes a model err one way by as much as pawl's rounding may. pawl must decide between the two.
type bias time.Duration

const (
	lenient bias = -1
	strict  bias = 1
)

func newModel(r pawl.Rule, b bias) model {
	switch r.Kind {
	case pawl.KindSlidingWindow:
		return window{rule: r}
	case pawl.KindWarmUp:
		return ramp{rule: r, bias: b}
	default:
		return bucket{rule: r, bias: b, fullAt: new(big.Rat)}
	}
}

// bucket is every one-word policy in exact fractions.
type bucket struct {
	rule pawl.Rule
	bias bias
	// fullAt is the tokens that must have accrued since time 0 for the bucket to be full.
	fullAt *big.Rat
}

func whole(n int64) *big.Rat { return big.NewRat(n, 1) }

func add(a, b *big.Rat) *big.Rat { return new(big.Rat).Add(a, b) }

func sub(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }

func mul(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

func greater(a, b *big.Rat) *big.Rat { return slices.MaxFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }

func ceil(r *big.Rat) *big.Rat {
	down := new(big.Int).Div(new(big.Int).Neg(r.Num()), r.Denom())
	return new(big.Rat).SetInt(down.Neg(down))
}

func (b bucket) stepped() bool {
	return b.rule.Kind == pawl.KindIntervalBucket || b.rule.Kind == pawl.KindFixedWindow
}

func (b bucket) limit() int64 {
	switch b.rule.Kind {
	case pawl.KindFixedWindow:
		return b.rule.Rate.Count
	case pawl.KindLeakyBucket:
		return 1
	default:
		return b.rule.Param
	}
}

// accrued returns the tokens earned by a time. An even refill may be off by the 2 ns that the bound allows.
func (b bucket) accrued(at time.Duration, lean bias) *big.Rat {
	rate := b.rule.Rate
	if b.stepped() {
		return mul(whole(int64((at+phase(b.rule))/rate.Per)), whole(rate.Count))
	}
	return mul(whole(int64(at)+2*int64(lean)), big.NewRat(rate.Count, int64(rate.Per)))
}

func (b bucket) earliest(n int64) time.Duration {
	rate, needed := b.rule.Rate, add(b.fullAt, whole(n-b.limit()))
	var at *big.Rat
	switch {
	case needed.Sign() <= 0:
		return 0
	case rate.Count == 0:
		return never
	case b.stepped():
		at = sub(mul(ceil(mul(needed, big.NewRat(1, rate.Count))), whole(int64(rate.Per))), whole(int64(phase(b.rule))))
	default:
		at = add(ceil(mul(needed, big.NewRat(int64(rate.Per), rate.Count))), whole(2*int64(b.bias)))
	}
	if !at.Num().IsInt64() {
		return never
	}
	return time.Duration(at.Num().Int64())
}

func (b bucket) charge(at time.Duration, n int64) model {
	b.fullAt = add(greater(b.fullAt, b.accrued(at, b.bias)), whole(n))
	return b
}

func (b bucket) refund(now time.Duration, n int64) model {
	if floor := b.accrued(now, b.bias); b.fullAt.Cmp(floor) > 0 {
		b.fullAt = greater(sub(b.fullAt, whole(n)), floor)
	}
	return b
}

func (b bucket) carry(now time.Duration, to pawl.Rule) model {
	used := greater(sub(b.fullAt, b.accrued(now, -b.bias)), whole(0))
	// Use within the old limit is cut to the new one. What lies beyond it is debt, and stays.
	debt := greater(sub(used, whole(b.limit())), whole(0))
	b.rule = to
	used = sub(used, greater(sub(sub(used, debt), whole(b.limit())), whole(0)))
	if b.stepped() || to.Rate.Count == 0 {
		used = ceil(used) // Such a bucket counts whole tokens.
	} else if b.bias == strict {
		used = add(used, big.NewRat(to.Rate.Count, int64(to.Rate.Per)))
	}
	b.fullAt = add(b.accrued(now, b.bias), used)
	return b
}

// window is a sliding window as a log of every token's segment.
type window struct {
	rule pawl.Rule
	// head is the latest segment in which a change was made. The log reaches beyond it only for debt.
	head int64
	log  []int64
}

func (w window) limit() int64 { return w.rule.Rate.Count }

func (w window) segment(at time.Duration) int64 {
	return -ceil(mul(whole(-int64(at+phase(w.rule))), big.NewRat(w.rule.Param, int64(w.rule.Rate.Per)))).Num().Int64()
}

func (w window) start(segment int64) time.Duration {
	return time.Duration(ceil(mul(whole(segment), big.NewRat(int64(w.rule.Rate.Per), w.rule.Param))).Num().Int64()) - phase(w.rule)
}

// roomFrom returns the first segment, from the head on, in which n more tokens fit.
func (w window) roomFrom(n int64) int64 {
	if mustExpire := int64(len(w.log)) + n - w.limit(); mustExpire > 0 {
		return max(w.head, w.log[mustExpire-1]+w.rule.Param+1)
	}
	return w.head
}

func (w window) earliest(n int64) time.Duration { return w.start(w.roomFrom(n)) }

func (w window) charge(at time.Duration, n int64) model {
	w.head, w.log = max(w.head, w.segment(at)), slices.Clone(w.log)
	for range n {
		w.log = append(w.log, w.roomFrom(1))
	}
	return w
}

func (w window) refund(now time.Duration, n int64) model {
	w.head = max(w.head, w.segment(now))
	for ; n > 0 && len(w.log) > 0 && w.log[len(w.log)-1] >= w.head-w.rule.Param; n-- {
		w.log = w.log[:len(w.log)-1]
	}
	return w
}

func (w window) carry(now time.Duration, to pawl.Rule) model {
	var next model = window{rule: to}
	head := max(w.head, w.segment(now))
	var dates []time.Duration
	for _, segment := range w.log {
		segment = min(segment, head)
		if segment == w.segment(now) && segment == head {
			dates = append(dates, now)
		} else if segment >= head-w.rule.Param {
			dates = append(dates, w.start(segment+1)-1)
		}
	}
	// The oldest of the tokens within the old limit go, until the rest fit the new one.
	for _, at := range dates[max(min(int64(len(dates)), w.limit())-next.limit(), 0):] {
		next = next.charge(at, 1)
	}
	return next
}

// ramp is a warm-up in floats, in nanoseconds. A permit's spacing is the area under a line that falls from 3 to 1.
type ramp struct {
	rule         pawl.Rule
	bias         bias
	next, warmth float64
}

func (ramp) limit() int64 { return 1 }

func (r ramp) interval() float64 { return float64(r.rule.Rate.Per) / float64(r.rule.Rate.Count) }

func (r ramp) area(from, to float64) float64 {
	half := float64(r.rule.Param) / 2
	height := func(warmth float64) float64 { return 3 - 2*warmth/half }
	low, high := min(from, half), min(to, half)
	return (high-low)*(height(low)+height(high))/2 + (to - from) - (high - low)
}

func (r ramp) warmthAt(at time.Duration) float64 {
	return max(r.warmth-max(float64(at)-r.next-3*r.interval(), 0), 0)
}

func (r ramp) earliest(int64) time.Duration {
	if r.next == 0 {
		return 0
	}
	return time.Duration(r.next) + time.Duration(r.bias)*20*time.Microsecond
}

func (r ramp) charge(at time.Duration, n int64) model {
	before := r.warmthAt(at)
	after := before + float64(n)*r.interval()
	r.next, r.warmth = max(r.next, float64(at))+r.area(before, after), min(after, float64(r.rule.Param))
	return r
}

func (r ramp) refund(now time.Duration, n int64) model {
	owed := max(r.next-float64(now), 0)
	undone := min(float64(n)*r.interval(), owed)
	colder := max(r.warmth-undone, 0)
	r.next, r.warmth = r.next-min(r.area(colder, r.warmth)+undone-(r.warmth-colder), owed), colder
	return r
}

func (r ramp) carry(now time.Duration, to pawl.Rule) model {
	next := ramp{rule: to, bias: r.bias, warmth: r.warmthAt(now) * float64(to.Param) / float64(r.rule.Param)}
	next.next = float64(now) + max(r.next-float64(now), 0)/r.interval()*next.interval()
	return next
}
