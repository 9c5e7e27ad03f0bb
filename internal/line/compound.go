package line

import (
	"context"
)

// A compound is a remote gate that is several limits, such as two on Redis, or a quota and a limiter. It has no line of its own.
// Its hub is merged with those of its parts, and each refusal names the part that made it, so its waiter stands in that part's line,
// and takes turns there with everyone else who waits for that limit.
//
// The MaxWait of a question is for the limits where others take the tokens. At a local one, the request stands in its line while it is being asked.
// A remote one is booked, and the other limits are charged when that booking is due. See also standing.go.

// Compound describes the parts of such a gate.
type Compound struct {
	// Remotes has those of the parts that can only be asked, and Hubs those of the local ones.
	Remotes []*Remote
	Hubs    []*Hub
	// Limits names the limits of a key's request as their refusals would. It is the user's code.
	Limits func(key string) []Cause
	// Look answers as the gate would, and takes nothing.
	Look func(ctx context.Context, key string, cost int64) (Decision, error)
	// Exceeds reports whether a cost is above the Limit last heard of a part that Look must pass over. It is the user's code.
	Exceeds func(key string, cost int64) bool
}

// hub returns one that guards the lines of all the parts.
func (c *Compound) hub() *Hub {
	hubs := c.Hubs
	for _, r := range c.Remotes {
		r.joined.Store(true)
		hubs = append(hubs, r.hub)
	}
	for _, other := range hubs[1:] {
		merge(hubs[0], other)
	}
	return hubs[0]
}

// IsIdle reports whether nobody waits at the gate, or at one that shares its hub.
func (r *Remote) IsIdle() bool {
	h := r.hub.lock()
	defer h.unlock()
	return h.remoteLines.Len() == 0
}

// limitsOf names the limits of a key at which waiters of other gates may stand.
func (r *Remote) limitsOf(key string) []Cause {
	switch {
	case r.compound != nil:
		return r.compound.Limits(key)
	case r.joined.Load():
		return []Cause{{Limit: r.Key(key)}}
	}
	return nil
}

// firstBusy returns the first of some limits that somebody waits for, or nil.
func (h *Hub) firstBusy(limits []Cause) *Cause {
	for i := range limits {
		if l := h.remoteLines.Get(limits[i].Limit); l != nil && l.members > 0 {
			return &limits[i]
		}
	}
	return nil
}

// lookFirst is for a caller who must stand in line before it is asked for. It ends the wait of one who has no chance.
func (r *Remote) lookFirst(me *caller, key string) (result Result, hopeless bool) {
	listener := listen(me.Context)
	result.Decision, result.Err = r.compound.Look(listener, key, me.Cost)
	result.Receipt = listener.receipt
	if result.Err == nil && !result.Allowed && !result.Never && result.RetryAfter > me.patienceAt(me.since) {
		result.Err = ErrLate
	}
	return result, result.Never || result.Err != nil
}
