package planned

import (
	"slices"
	"time"
)

// credit is the model of an account's bought tokens.
type credit struct {
	balance int64
	// spent is what can still be refunded, oldest first.
	spent []spending
}

// spending is the credit that was spent in the hour from a time. It can be refunded for a day from that time.
type spending struct {
	at     time.Duration
	amount int64
}

func (c *credit) spendable() int64 { return max(c.balance, 0) }

func (c *credit) spend(now time.Duration, n int64) {
	if n == 0 {
		return
	}
	if len(c.spent) == 0 || now-c.spent[len(c.spent)-1].at >= time.Hour {
		c.spent = append(c.spent, spending{at: now})
	}
	c.balance -= n
	c.spent[len(c.spent)-1].amount += n
}

// unspend removes up to n from what was spent by the time notAfter, newest first, and returns how much.
func (c *credit) unspend(now, notAfter time.Duration, n int64) (removed int64) {
	for i, s := range slices.Backward(c.spent) {
		if s.at <= notAfter && now < s.at+day {
			share := min(n-removed, s.amount)
			c.spent[i].amount, removed = s.amount-share, removed+share
		}
	}
	c.spent = slices.DeleteFunc(c.spent, func(s spending) bool { return s.amount == 0 })
	return removed
}

// refund gives back what was spent lately, then repays debt, and returns what is left of n.
func (c *credit) refund(now time.Duration, n int64) (rest int64) {
	back := c.unspend(now, now, n)
	back += min(n-back, max(-(c.balance+back), 0))
	c.balance += back
	return n - back
}

// giveBack returns the credit of a ticket. The spending of an old ticket may have ended, and so cannot vouch for it.
func (c *credit) giveBack(now, takenAt time.Duration, n int64) {
	back := c.unspend(now, takenAt, n)
	if now-takenAt >= day-time.Hour {
		back = n
	}
	c.balance += back
}

func (c *credit) forgive(now time.Duration) {
	c.unspend(now, now, c.spendable()-c.balance)
	c.balance = c.spendable()
}
