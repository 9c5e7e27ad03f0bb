package planned

import (
	"fmt"
	"time"

	"github.com/pawl/pawl"
)

// entry is tokens that a key has been given, or charged, under one plan.
type entry struct {
	// cost is the true one, as far as that is known.
	cost int64
	// act is when the tokens count as taken.
	act time.Duration
}

// record is all that a key has asked of one plan.
type record struct {
	entries []*entry
	// emptyAt is a time from which the key's own bookings and debts leave the plan no worse than empty.
	emptyAt time.Duration
}

// audit has the records of a key by the ids of their plans. It knows nothing of the model's states.
type audit map[string]*record

// of returns the record of a plan that the key is asked under.
func (a audit) of(p *plan) *record {
	if !p.counts() {
		return new(record)
	}
	if a[p.id] == nil {
		a[p.id] = new(record)
	}
	if len(a) > maxStates { // Any state may have been dropped to make room.
		a[p.id].entries = nil
	}
	return a[p.id]
}

// excuse forgets what a plan has given, as a refund on the caller's word lets it give that again.
func (a audit) excuse(p *plan) {
	if r := a[p.id]; r != nil {
		r.entries = nil
	}
}

// admit records n tokens. It fails if, in some span that ends with them, the plan has given more than a rule allows.
func (a audit) admit(p *plan, act time.Duration, n int64) (*entry, error) {
	r, admitted := a.of(p), &entry{n, act}
	r.entries, r.emptyAt = append(r.entries, admitted), max(r.emptyAt, act)
	for _, first := range r.entries {
		var total int64
		for _, e := range r.entries {
			if e.act >= first.act && e.act <= act {
				total += e.cost
			}
		}
		for _, rule := range p.rules {
			if first.act <= act && total > rule.most(first.act, act) {
				return nil, fmt.Errorf("a policy is exceeded: %v has given %d from %v to %v", p, total, first.act, act)
			}
		}
	}
	return admitted, nil
}

// owe records n tokens that were charged whatever the balance.
func (a audit) owe(p *plan, now time.Duration, n int64) {
	r := a.of(p)
	r.entries, r.emptyAt = append(r.entries, &entry{n, now}), p.refilled(max(r.emptyAt, now), n)
}

// checkWait fails if a request for n tokens must wait longer than at a limit that is empty.
func (a audit) checkWait(p *plan, now time.Duration, n int64, patience time.Duration, d pawl.Decision) error {
	latest, act := p.refilled(max(a.of(p).emptyAt, now), n), now+d.Delay
	if d.Never {
		act = never
	} else if !d.Allowed {
		act = now + d.RetryAfter + patience
	}
	if n <= p.limit && act > latest {
		return fmt.Errorf("a key is worse off than empty: %v would have %d by %v", p, n, latest)
	}
	return nil
}

// most returns the most tokens that a rule can give from one time to another.
func (r rule) most(from, to time.Duration) int64 {
	switch r.class {
	case stepped, calendar:
		return r.limit + r.count*int64(to/r.per-from/r.per)
	case sliding:
		return r.limit + r.count*int64((to-from)/r.per)
	default: // A warm-up's permits act between whole nanoseconds.
		return r.limit + r.count*int64(to-from+time.Microsecond)/int64(r.per)
	}
}

// refilled returns a time by which a plan that is empty at the time from has regained n tokens.
func (p *plan) refilled(from time.Duration, n int64) time.Duration {
	var longest time.Duration
	for _, r := range p.rules {
		if r.count == 0 || from == never {
			return never
		}
		evenly, periods := time.Duration(n)*r.per/time.Duration(r.count), time.Duration(divideUp(n, r.count))
		switch r.class {
		case smooth:
			longest = max(longest, evenly)
		case warmUp: // A cold one spaces its permits three times as far.
			longest = max(longest, 3*evenly+time.Microsecond)
		case sliding:
			longest = max(longest, periods*(r.per+r.per/time.Duration(r.segments)))
		default:
			longest = max(longest, periods*r.per)
		}
	}
	return from + longest
}
