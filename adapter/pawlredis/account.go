package pawlredis

import (
	"context"
	"math"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// This file is the ops and the answers of account.lua.

type accountVerb uint8

const (
	accountSpend accountVerb = iota + 1
	accountQuote             // Answers as accountSpend would, and spends nothing.
	accountTopUp
	accountMove
	accountLook     // Unlike accountQuote, it does not move the account to this node's allowance.
	accountGiveBack // Refunds a spend: credit, and the allowance as far as that has not been regained.
	accountCharge
	accountRefund
	accountReset
)

type accountOp struct {
	verb accountVerb
	// n is tokens. For accountGiveBack, they are those of the allowance, and takenAt is the server's time of the spend.
	n, credit, takenAt int64
	// text is the ID of a top-up, the name of a tier, or the receipt of a spend.
	text string
}

func (o *accountOp) pack() string {
	numbers := pack(make([]byte, 0, 40), float64(o.verb), amount(o.n), float64(o.credit), float64(o.takenAt))
	return string(append(append(numbers, byte(len(o.text))), o.text...))
}

// The places of the numbers that follow those of every answer.
const (
	tierAt = contestedAt + 1 + iota
	creditAt
	// creditUsedAt has the credit that the answer's calls have spent together. They used the allowance first.
	creditUsedAt
	// receiptAt begins the counts of voids and of returns, and the allowance in use as a whole and a part.
	receiptAt
)

// lastSpent returns the allowance and the credit that the last so many calls of an answer have spent, at a cost of n each.
func lastSpent(a batcher.Answer, calls int, n int64) (allowance, credit int64) {
	if numberAt(a.Text, verdictAt) != verdictAllowed || numberAt(a.Text, remainingAt) == math.MaxInt64 {
		return 0, 0
	}
	credit = min(int64(calls)*n, numberAt(a.Text, creditUsedAt))
	return int64(calls)*n - credit, credit
}

// refundOf returns the op that refunds n tokens of some calls, which the last so many later ones of their answer came after.
// Each has cost the same. The credit paid last, and comes back first.
func refundOf(a batcher.Answer, cost int64, calls, later int, n int64) accountOp {
	laterAllowance, laterCredit := lastSpent(a, later, cost)
	allowance, credit := lastSpent(a, later+calls, cost)
	allowance, credit = allowance-laterAllowance, credit-laterCredit
	receipt := pack(nil, float64(numberAt(a.Text, tierAt)), float64(allowance), float64(laterAllowance))
	receipt = append(receipt, a.Text[8*receiptAt:]...)
	credit = min(credit, n)
	return accountOp{verb: accountGiveBack, n: min(allowance, n-credit), credit: credit, takenAt: numberAt(a.Text, timeAt), text: string(receipt)}
}

// undoSpend is the batcher.Undo of account.lua.
func undoSpend(packed string, a batcher.Answer, calls int) string {
	if accountVerb(numberAt(packed, 0)) != accountSpend {
		return ""
	}
	if o := refundOf(a, numberAt(packed, 1), calls, 0, math.MaxInt64); o.n+o.credit > 0 {
		return o.pack()
	}
	return ""
}

// standing is an account after one call. Its Decision speaks of the allowance alone.
type standing struct {
	pawl.Decision
	answer batcher.Answer
	tier
	credit int64
	// tiers is the list that the call was made with.
	tiers *tierList
}

func (l *ledger) ask(ctx context.Context, account string, o accountOp, terms batcher.Terms) (standing, error) {
	return l.askUnder(ctx, l.tiers.Load(), account, o, terms)
}

func (l *ledger) askUnder(
	ctx context.Context, tiers *tierList, account string, o accountOp, terms batcher.Terms,
) (standing, error) {
	target := batcher.Target{Script: l.scripts.account, Key: l.prefix + keyPart(account), Header: tiers.header.at(l.date)}
	a, err := l.call(ctx, target, o.pack(), terms)
	if err != nil {
		return standing{}, err
	}
	s := standing{answer: a, tier: tiers.list[numberAt(a.Text, tierAt)], credit: numberAt(a.Text, creditAt), tiers: tiers}
	s.Decision = decisionOf(a.Text, s.limit)
	if o.verb == accountSpend {
		allowance, credit := lastSpent(a, a.Later, o.n)
		s.Remaining, s.credit = s.Remaining+allowance, s.credit+credit
	}
	l.watch(a.Text, target.Key, s.allowance)
	return s, nil
}

// decision counts the credit in, and the shared capacity's answer.
func (s *standing) decision(shared pawl.Decision) pawl.Decision {
	plusCredit := func(n int64) int64 { return n + min(max(s.credit, 0), math.MaxInt64-n) }
	d := s.Decision
	d.Limit = min(plusCredit(d.Limit), shared.Limit-s.headroom)
	d.Remaining = min(plusCredit(d.Remaining), max(shared.Remaining-s.headroom, 0))
	d.Allowed, d.Never, d.RetryAfter = d.Allowed && shared.Allowed, d.Never || shared.Never, max(d.RetryAfter, shared.RetryAfter)
	if d.Never {
		d.RetryAfter = 0
	}
	return d
}
