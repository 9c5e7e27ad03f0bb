package pawl

import (
	"math"
	"time"
)

// This file is a joint's fast path, as take.go is a limiter's. It only admits: any other answer takes the general path.

// jointTake is a request on the fast path.
type jointTake struct {
	joint *Joint
	cost  int64
	keys  *[maxParts]string
	// early and late bound the present, on the joint's clock.
	early, late time.Duration
}

// admitNow admits a request that every part has the tokens for, or changes nothing but d.
func (j *Joint) admitNow(keys *[maxParts]string, cost int64, d *Decision) bool {
	t := jointTake{joint: j, cost: cost, keys: keys}
	t.early, t.late = j.clock.Bounds()
	d.Allowed, d.Limit, d.Remaining = true, math.MaxInt64, math.MaxInt64
	return cost > 0 && t.admitFrom(0, d)
}

// admitFrom holds one part while those after it decide, and charges it if they all admit.
func (t *jointTake) admitFrom(i int, d *Decision) bool {
	j := t.joint
	p := &j.parts[i]
	word, c, ok := p.tryHold(t.keys[i])
	if !ok {
		return false
	}
	cost := partCost(p.cost, t.cost)
	ok = t.admits(p, &c, cost)
	if !ok && t.early != t.late {
		// The bounds of the parts before this one have admitted any time between them, but the exact time may lie beyond.
		now := j.clock.Now()
		if i == 0 || now >= t.early && now <= t.late {
			t.early, t.late = now, now
			ok = t.admits(p, &c, cost)
		}
	}
	ok = ok && (i+1 == len(j.parts) || t.admitFrom(i+1, d))
	now := t.early + p.offset
	if ok {
		c.book(now, now, cost)
		var own Decision
		c.describe(&own, now)
		d.merge(&own, p.cost, j.metered)
	}
	if word != nil {
		word.Store(c.word)
	}
	return ok
}

func (t *jointTake) admits(p *part, c *cell, cost int64) bool {
	return t.early+p.offset >= 0 && c.admits(t.early+p.offset, t.late+p.offset, cost)
}
