package pawlredis

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl"
)

const (
	// blockLife counts from the request for a block, so it ends well before the server's record of it does.
	blockLife = time.Second
	// A node buys for this much of its recent traffic, but no more than growth times what it has just used.
	blockSpan = blockLife / 2
	growth    = 4
	// surrendered is what a block has left once it has been handed back. No number of refunds makes that positive.
	surrendered = math.MinInt64 / 2
)

// block is permits that have been paid for. All but left is immutable.
type block struct {
	id, size int64
	policy   *compiled
	era      uint32
	// receipt is the server's answer to the purchase, which was asked for at the time asked. takenAt is by the server's clock.
	receipt pawl.Decision
	asked   time.Duration
	takenAt int64
	left    atomic.Int64
}

// wallet is what a node holds of one key.
type wallet struct {
	// key is that in Redis.
	key   string
	era   *atomic.Uint32
	block atomic.Pointer[block]
	// demand is the tokens that were used since the last purchase, but for those of the current block.
	demand atomic.Int64
	// busy is set by whoever buys a block or retires the wallet. Only they store a block, or use since.
	busy  atomic.Bool
	since time.Duration
}

// spend pays from the wallet's block and returns that, if it has one that is good for the question.
func (w *wallet) spend(q question, now time.Duration) (pawl.Decision, *block) {
	if w == nil {
		return pawl.Decision{}, nil
	}
	b := w.block.Load()
	if b == nil || b.policy != q.policy || b.era != w.era.Load() || now-b.asked >= blockLife {
		return pawl.Decision{}, nil
	}
	for {
		left := b.left.Load()
		if left < q.cost {
			return pawl.Decision{}, nil
		}
		if b.left.CompareAndSwap(left, left-q.cost) {
			return b.decision(left-q.cost, now), b
		}
	}
}

func (b *block) decision(left int64, now time.Duration) pawl.Decision {
	d := b.receipt
	d.Remaining += min(left, d.Limit-d.Remaining)
	d.ResetAfter = max(d.ResetAfter-max(now-b.asked, 0), 0)
	return d
}

// surrender empties the wallet, and returns what the server needs to take the block back.
func (w *wallet) surrender() (id, unspent int64) {
	b := w.block.Swap(nil)
	if b == nil {
		return 0, 0
	}
	unspent = b.left.Swap(surrendered)
	w.demand.Add(b.size - unspent)
	return b.id, unspent
}

// want returns the size of the next block, and starts counting anew.
func (w *wallet) want(now time.Duration) int64 {
	demand, elapsed := float64(w.demand.Swap(0)), max(now-w.since, blockSpan/growth)
	w.since = now
	return int64(min(demand*float64(blockSpan)/float64(elapsed), maxTokens))
}
