package pawl

import (
	"encoding/binary"
	"strings"
	"time"
)

// Kind is the algorithm of a [Rule].
type Kind uint8

// The kinds, one for each constructor. Later versions may add more.
const (
	KindGCRA Kind = iota + 1
	KindTokenBucket
	KindIntervalBucket
	KindLeakyBucket
	KindFixedWindow
	KindSlidingWindow
	KindWarmUp
	KindUnlimited
)

// Rule is one member of a [Policy], for back ends that keep the state elsewhere.
type Rule struct {
	Kind Kind
	Rate Rate
	// Param is the constructor's second argument: the burst, capacity, queue, segments,
	// or warm-up time in nanoseconds. It is 0 for a kind that has none.
	Param int64
}

// Policy states a limit. It is immutable, and comparable with ==. The zero Policy is invalid.
//
// Constructors accept any arguments: [New], [ParsePolicy] and SetPolicy report what is wrong with them.
type Policy struct {
	// packed holds the rules end to end. A string keeps the type comparable.
	packed string
}

// ruleSize is the bytes of a packed rule: its kind, and three numbers.
const ruleSize = 1 + 3*8

func single(kind Kind, r Rate, param int64) Policy {
	packed := append(make([]byte, 0, ruleSize), byte(kind))
	for _, number := range [...]int64{r.Count, int64(r.Per), param} {
		packed = binary.LittleEndian.AppendUint64(packed, uint64(number))
	}
	return Policy{string(packed)}
}

// GCRA refills evenly at the rate r and saves up to burst tokens.
// Over any span d it admits at most burst + r*(d+2ns).
func GCRA(r Rate, burst int64) Policy { return single(KindGCRA, r, burst) }

// TokenBucket is [GCRA] by its better-known name: the two make the same decisions.
func TokenBucket(r Rate, capacity int64) Policy { return single(KindTokenBucket, r, capacity) }

// IntervalBucket gains r.Count tokens together every r.Per, and saves up to capacity.
// Its steps align to Unix time.
func IntervalBucket(r Rate, capacity int64) Policy { return single(KindIntervalBucket, r, capacity) }

// LeakyBucket spaces permits evenly with no burst, and books at most queue of them ahead. Its Limit is 1.
func LeakyBucket(r Rate, queue int64) Policy { return single(KindLeakyBucket, r, queue) }

// FixedWindow admits r.Count in each window of length r.Per. Windows align to Unix time,
// so twice the count can pass around a boundary.
func FixedWindow(r Rate) Policy { return single(KindFixedWindow, r, 0) }

// SlidingWindow never admits more than r.Count in any span of length r.Per. It counts in 1 to 4096 segments
// of 2 to 8 bytes each, and so may remember a token for r.Per/segments longer than it must.
func SlidingWindow(r Rate, segments int) Policy { return single(KindSlidingWindow, r, int64(segments)) }

// WarmUp spaces permits evenly, starting at a third of the rate and reaching all of it after over of use.
// It cools again when idle. Its Limit is 1.
func WarmUp(r Rate, over time.Duration) Policy { return single(KindWarmUp, r, int64(over)) }

// Unlimited admits every cost that is not negative. Its Limit and Remaining are math.MaxInt64.
func Unlimited() Policy { return single(KindUnlimited, Rate{}, 0) }

// All admits only what every member admits, and charges all of them or none. It takes up to 64 rules.
// Nested members are flattened, and Unlimited ones dropped.
func All(ps ...Policy) Policy {
	if len(ps) == 0 {
		return Policy{}
	}
	unlimited := Unlimited()
	var packed strings.Builder
	for _, p := range ps {
		if p == (Policy{}) {
			return Policy{}
		}
		if p != unlimited {
			packed.WriteString(p.packed)
		}
	}
	if packed.Len() == 0 {
		return unlimited
	}
	return Policy{packed.String()}
}

// Rules returns a copy of the members, in order. The zero Policy has none.
func (p Policy) Rules() []Rule {
	rules := make([]Rule, p.len())
	for i := range rules {
		rules[i] = p.rule(i)
	}
	return rules
}

func (p Policy) len() int { return len(p.packed) / ruleSize }

func (p Policy) rule(i int) Rule {
	packed := p.packed[i*ruleSize:][:ruleSize]
	number := func(at int) int64 { return int64(binary.LittleEndian.Uint64([]byte(packed[at : at+8]))) }
	return Rule{Kind(packed[0]), Rate{Count: number(1), Per: time.Duration(number(9))}, number(17)}
}

// all yields the rules, without a copy.
func (p Policy) all(yield func(int, Rule) bool) {
	for i := range p.len() {
		if !yield(i, p.rule(i)) {
			return
		}
	}
}
