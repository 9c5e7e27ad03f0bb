package executor

import (
	"slices"
	"time"

	"github.com/pawl/pawl/internal/line"
)

// This file is for a stall after which a limit has refused to renew a permit. If tokens that the limit regained meanwhile have been spent,
// the stall's other permits would come on top of them. So as many of those are given up, the youngest first.

// excess is what one local limit has regained during a stall and given out again.
type excess struct {
	part line.Part
	id   line.LimitID
	// tokens counts down as permits are given up. limit is the most that the part can give at once.
	tokens, limit int64
}

// findExcesses runs without the lock. Tokens that an earlier revocation has made up for do not count again.
func (v *visit) findExcesses() {
	q := v.lane.queue
	for _, part := range q.gate.Limits(v.gateKey).Parts() {
		id := part.ID()
		if tokens, limit := part.Respent(max(v.date, q.revokedAt[id]) + q.e.epoch); tokens > 0 {
			v.excesses = append(v.excesses, excess{part, id, tokens, limit})
		}
	}
}

// takes returns the tokens that the permit of a task has taken from the limit of an excess.
func (v *visit) takes(l *lane, t *task, x *excess) int64 {
	uses := x.id.Key == nil || l.gateKey == v.gateKey
	if !uses && l.waiter != nil { // A wrapper can give several keys of a joint one key of a part.
		parts := l.waiter.Parts()
		uses = len(parts) > 1 && slices.ContainsFunc(parts, func(p line.Part) bool { return p.ID() == x.id })
	}
	if !uses {
		return 0
	}
	return x.part.Tokens(t.spec.cost)
}

func (v *visit) revokeExcess(now time.Duration) {
	q := v.lane.queue
	if len(v.excesses) == 0 {
		return
	}
	if q.revokedAt == nil {
		q.revokedAt = map[line.LimitID]time.Duration{}
	}
	for i := range v.excesses {
		x := &v.excesses[i]
		q.revokedAt[x.id] = now
		// The permits can be worth more than the limit holds, as when its policy has been tightened.
		held := int64(0)
		for t := q.permitted.head; t != nil; t = t.next {
			held += v.takes(q.laneOf(t), t, x)
		}
		x.tokens += max(held-x.limit, 0)
	}
	// No task may go back behind a younger one of its lane.
	keepsYounger := map[*lane]bool{}
	q.revokePermits(func(l *lane, t *task) bool {
		needed := slices.ContainsFunc(v.excesses, func(x excess) bool { return x.tokens > 0 && v.takes(l, t, &x) > 0 })
		if t == v.task || !needed {
			return false
		}
		if l.claims > 0 || keepsYounger[l] || l != v.lane && !q.isStale(t) {
			keepsYounger[l] = true
			return false
		}
		for i := range v.excesses {
			v.excesses[i].tokens -= v.takes(l, t, &v.excesses[i])
		}
		return true
	})
}
