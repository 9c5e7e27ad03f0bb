package pawlredis

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/big"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

// The kinds of rule in the scripts.
const (
	ruleSmooth = iota + 1
	ruleStepped
	ruleSliding
	ruleCalendar
)

const (
	// maxTokens leaves room below 2^53 for debt and bookings, and maxTerm for the sum of two remainders.
	maxTokens = 1 << 50
	maxTerm   = 1 << 52
	// maxRefill keeps the time at which a bucket is full below 2^53 microseconds, which is in the year 2255.
	maxRefill = 100 * 365.25 * 24 * float64(time.Hour)
)

// rule is a pawl.Rule in the scripts' terms. A bucket regains rate tokens every micros; a window has rate segments in micros.
type rule struct {
	kind, rate, micros, limit int64
	// calendar is set for ruleCalendar.
	calendar pawl.Rule
}

// windowStarts is how many a calendar's rule carries: those of the window before this node's, of its own, and of four more.
const windowStarts = 6

func (r rule) pack(to []byte, now time.Time) []byte {
	to = pack(to, float64(r.kind), float64(r.rate), float64(r.micros), amount(r.limit))
	if r.kind != ruleCalendar {
		return to
	}
	start, _ := r.calendar.Window(now)
	start, _ = r.calendar.Window(start.Add(-time.Second))
	to = pack(to, float64(crc32.ChecksumIEEE([]byte(r.calendar.Zone))))
	for range windowStarts {
		to = pack(to, float64(start.UnixMicro()))
		_, start = r.calendar.Window(start)
	}
	return to
}

// header is the first argument of a script. It has rules, and so changes with the date if one is a calendar's.
type header struct {
	dated  bool
	pack   func(now time.Time) []byte
	latest atomic.Pointer[packedHeader]
}

type packedHeader struct {
	hour int64
	text string
}

// at reads the clock only for a calendar.
func (h *header) at(clock func() time.Time) string {
	var now time.Time
	if h.dated {
		now = clock()
	}
	packed, hour := h.latest.Load(), now.Unix()/3600
	if packed == nil || packed.hour != hour {
		packed = &packedHeader{hour, string(h.pack(now))}
		h.latest.Store(packed)
	}
	return packed.text
}

// compiled is a policy that the scripts hold exactly.
type compiled struct {
	policy pawl.Policy
	rules  []rule
	limit  int64
	// header is the argument of limiter.lua.
	header header
	// maxWait is the furthest that a booking can be counted exactly.
	maxWait time.Duration
	// pace is the tokens that the fastest rule regains in a nanosecond, and step the most that a rule regains at once.
	pace float64
	step int64
}

func compile(p pawl.Policy) (*compiled, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	c := &compiled{policy: p, limit: p.Limit(), maxWait: math.MaxInt64}
	reach := math.Inf(1)
	for _, r := range p.Rules() {
		if r.Kind == pawl.KindUnlimited {
			continue
		}
		converted, err := convert(r)
		if err != nil {
			return nil, fmt.Errorf("pawlredis: %v at %v: %w", r.Kind, r.Rate, err)
		}
		c.rules = append(c.rules, converted)
		c.header.dated = c.header.dated || converted.kind == ruleCalendar
		c.pace = max(c.pace, 1/timeFor(1, r.Rate))
		if converted.kind != ruleSmooth {
			c.step = max(c.step, r.Rate.Count)
		}
		if far := timeFor(2*maxTokens, r.Rate); far < float64(c.maxWait) {
			c.maxWait = time.Duration(far)
		}
		if r.Kind == pawl.KindLeakyBucket && converted.rate > 0 {
			reach = min(reach, mulDivUp(r.Param, converted.micros, converted.rate))
		}
	}
	c.header.pack = func(now time.Time) []byte {
		packed := pack(nil, reach)
		for _, r := range c.rules {
			packed = r.pack(packed, now)
		}
		return packed
	}
	return c, nil
}

func convert(r pawl.Rule) (rule, error) {
	count, per := r.Rate.Count, r.Rate.Per
	converted := rule{kind: ruleSmooth, rate: count, micros: per.Microseconds(), limit: r.Param}
	switch r.Kind {
	case pawl.KindGCRA, pawl.KindTokenBucket:
	case pawl.KindLeakyBucket:
		converted.limit = 1
	case pawl.KindIntervalBucket:
		converted.kind = ruleStepped
	case pawl.KindFixedWindow:
		converted.kind, converted.limit = ruleStepped, count
	case pawl.KindCalendarWindow:
		converted.kind, converted.limit, converted.calendar = ruleCalendar, count, r
	case pawl.KindSlidingWindow:
		converted.kind, converted.rate, converted.limit = ruleSliding, r.Param, count
	default:
		return rule{}, fmt.Errorf("this kind is not offered on Redis: %w", errors.ErrUnsupported)
	}
	whole := per%time.Microsecond == 0
	if !whole {
		converted.rate, converted.micros = min(converted.rate, maxTerm)*int64(time.Microsecond), int64(per)
	}
	var fault string
	switch {
	case !whole && converted.kind != ruleSmooth:
		fault = fmt.Sprintf("the period is %v, want whole microseconds, as the server's clock has", per)
	case converted.kind == ruleSliding && converted.micros < converted.rate:
		fault = fmt.Sprintf("segments is %d, want at most one for each microsecond", r.Param)
	case converted.limit > maxTokens:
		fault = fmt.Sprintf("the burst is %d, want at most 2^50, so that Lua's numbers hold it exactly", converted.limit)
	case converted.rate > maxTerm || converted.micros > maxTerm:
		fault = "the rate has a count or a period beyond what Lua's numbers hold exactly"
	case count > 0 && timeFor(converted.limit, r.Rate) > maxRefill:
		fault = fmt.Sprintf("the burst of %d takes over 100 years to refill, beyond what Lua's numbers hold exactly", converted.limit)
	default:
		return converted, nil
	}
	return rule{}, fmt.Errorf("%w policy: %s", pawl.ErrInvalid, fault)
}

// timeFor returns about how many nanoseconds a rate takes to give so many tokens.
func timeFor(tokens int64, r pawl.Rate) float64 {
	return float64(tokens) * float64(r.Per) / float64(r.Count)
}

func mulDivUp(a, b, c int64) float64 {
	n := new(big.Int).Mul(big.NewInt(a), big.NewInt(b))
	quotient, _ := n.Add(n, big.NewInt(c-1)).Quo(n, big.NewInt(c)).Float64()
	return quotient
}
