package line

import "github.com/pawl/pawl/internal/collection"

// claims holds the callers whose permits are on the way. An answer is for any claim of its cost, so each cost has a list.
type claims struct {
	// byCost has no empty list. Each is in the order of claiming.
	byCost collection.Map[int64, collection.List[*caller]]
	len    int
}

func (cs *claims) add(c *caller, cost int64) {
	list := cs.byCost.Get(cost)
	list.PushBack(&c.node)
	cs.byCost.Put(cost, list)
	cs.len++
	c.claimed, c.claimedCost = true, cost
}

func (cs *claims) remove(c *caller) {
	list := cs.byCost.Get(c.claimedCost)
	list.Remove(&c.node)
	if list.Len() > 0 {
		cs.byCost.Put(c.claimedCost, list)
	} else {
		cs.byCost.Delete(c.claimedCost)
	}
	cs.len--
}

// oldest returns nil if every caller that claimed the cost has left.
func (cs *claims) oldest(cost int64) *caller {
	if list := cs.byCost.Get(cost); list.Len() > 0 {
		return list.Front().Value
	}
	return nil
}

// newest returns nil if every caller that claimed the cost has left.
func (cs *claims) newest(cost int64) *caller {
	if list := cs.byCost.Get(cost); list.Len() > 0 {
		return list.Back().Value
	}
	return nil
}
