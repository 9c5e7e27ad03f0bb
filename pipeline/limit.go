package pipeline

import (
	"fmt"
	"sync/atomic"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
)

// ErrMalformed is wrapped by the error for a request that cannot be judged through its own fault. It wraps [pawl.ErrInvalid].
var ErrMalformed = fmt.Errorf("%w request", pawl.ErrInvalid)

// Limit is what all requests to one limit have in common. It must not change once it is in a [Claim].
type Limit struct {
	Name string
	// CostName, unless it is empty, is a further name by which the limit is settled. Several limits may have the same.
	CostName string
	// Places is set for a limit on work in flight. Any other is a rate.
	Places inflight.Gate
	// Shared is set if all requests have one key there.
	Shared bool
	// Shadow has the limit asked only about requests that the others admit, and never enforced.
	Shadow bool
	// Counts may be nil.
	Counts *Counts
}

// Claim is what one request asks of one limit.
type Claim struct {
	Limit *Limit
	// Gate is that of a rate, under the request's plan.
	Gate pawl.Gate
	Key  string
	// Cost is the tokens at a rate, where 0 means 1. For work in flight it is [inflight.Request.Limit].
	Cost int64
}

// AppendClaim is append for a hot path. That would build the claim apart and copy it, which stalls the processor.
func AppendClaim(claims []Claim, l *Limit, g pawl.Gate, key string, cost int64) []Claim {
	claims = append(claims, Claim{})
	c := &claims[len(claims)-1]
	c.Limit, c.Gate, c.Key, c.Cost = l, g, key, cost
	return claims
}

// Outcome is what one limit has made of a request: whether it alone would have admitted it.
type Outcome struct {
	// Name and Layer are both the limit's name.
	Name, Layer string
	Key         string
	Cost        int64
	// InFlight is set for a limit on work in flight, and Shadow as in [Limit].
	InFlight, Shadow bool
	// Policy is set by a Set's Explain, to the rule that the outcome is about.
	Policy pawl.Policy
	pawl.Decision
}

// Outcome returns the claim's, for a decision.
func (c *Claim) Outcome(d pawl.Decision) Outcome {
	l := c.Limit
	o := Outcome{Name: l.Name, Layer: l.Name, Key: c.Key, Cost: c.Cost, InFlight: l.Places != nil, Shadow: l.Shadow, Decision: d}
	if o.Cost == 0 || o.InFlight {
		o.Cost = 1
	}
	return o
}

// Counts is how many requests have had each result at one limit.
type Counts struct{ each [results]atomic.Int64 }

type result uint8

const (
	allowed result = iota
	refused
	shadowRefused
	degraded
	failed
	results
)

// All yields each result's name and count:
//
//   - "allowed": the limit has admitted a request, and so have all the others that are enforced.
//   - "refused": it is the limit that has refused one.
//   - "shadow_refused": it would have, as a shadow.
//   - "degraded": in place of any of those, if its store was down or overloaded, and did not make the decision.
//   - "error": a request that it applies to has got no answer.
func (c *Counts) All(yield func(result string, count int64) bool) {
	for i, name := range [results]string{"allowed", "refused", "shadow_refused", "degraded", "error"} {
		if !yield(name, c.each[i].Load()) {
			return
		}
	}
}

// AddError counts a request that has got no answer. A nil Counts counts nothing.
func (c *Counts) AddError() { c.add(failed) }

func (c *Counts) add(r result) {
	if c != nil {
		c.each[r].Add(1)
	}
}
