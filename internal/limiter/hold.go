package limiter

import (
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// access says what the holder of a key may change. The zero access only looks. To a Limiter, it makes no difference.
type access uint8

const (
	// amends changes the state of the policy that is named, if the key has one.
	amends access = 1 << iota
	// moves gives a key that is in use a state for that policy.
	moves
	// adds gives a new key a slot, if there is room. pastCap makes that room twice the table's cap.
	adds
	pastCap
	// opensAccount gives the key a ledger.Account.
	opensAccount

	// naming is the access of a request that takes nothing, and taking that of one that may.
	naming = amends | moves
	taking = naming | adds
)

// held is a state that its holder alone can change. Call enter before using it, and then release.
type held struct {
	policy.State
	pausedUntil time.Duration
	// word is the one that is held, and seen its value before. It is nil if nothing is kept: under Unlimited, or for a key without a slot.
	word *atomic.Word
	seen atomic.State
	// private is set while State is a copy that is not to be stored.
	private bool

	// The rest is for a key.
	access access
	// isNew is set if the key was added for the holder, and full if there is no room for it.
	isNew, full, admitWhenFull bool
	// named is the policy that the holder has asked for, and guest that of the key's slot.
	named plan
	guest *guest
}

func (h *held) states() *policy.States {
	if h.guest == nil {
		return nil
	}
	return h.guest.states
}

func (h *held) account() *ledger.Account { return h.guest.accountOrNil() }

// enter makes State the one of the policy that was named, as of now. If that has displaced another, the key's tickets must be voided.
func (h *held) enter(now time.Duration) (displaced bool) {
	named, states := h.named.policy, h.states()
	switch {
	case named == nil: // It is a Limiter's state, or one that is not kept.
	case !isCounted(named):
		h.State = policy.State{Policy: named}
	case states == nil && h.Policy.Rules.SameArithmetic(named.Rules):
		h.Policy, h.private = named, false
	case states == nil:
		h.State = h.Under(named, now)
	case h.access&moves == 0:
		states.Expire(now)
		s, known := states.View(named, now)
		h.State, h.private = s, !known || h.access&amends == 0
	default:
		states.Expire(now)
		h.State, displaced = states.Enter(named, now)
		// Until Grace has passed, a caller with an old time may still need the floor of the states that have ended.
		_, isSole := states.Sole()
		h.private, h.guest.settled = false, isSole && now-states.Floor >= table.Grace
	}
	return displaced
}

// charged must follow each take or charge, of n tokens, that State has had.
func (h *held) charged(now time.Duration, n int64) {
	if states := h.states(); states != nil && !h.private {
		states.Charged(&h.State, now, n)
	}
}

// debit takes a cost from an account's allowance, then from its credit, and returns the credit's share.
// Any rest is a debt of the allowance, or of the credit in a tier that has none.
func (h *held) debit(now time.Duration, cost int64) (credit int64) {
	remaining, _ := h.Balance(now)
	credit = cost - min(cost, remaining)
	if h.Policy != noAllowance {
		credit = min(credit, h.account().Spendable())
	}
	h.Charge(now, cost-credit)
	h.charged(now, cost-credit)
	if credit > 0 {
		h.account().Spend(now, credit)
	}
	return credit
}

// usedUntil returns the time from which no state of the key has anything in use.
func (h *held) usedUntil() time.Duration {
	if states := h.states(); states != nil {
		return states.Until()
	}
	return h.FreshAt()
}

func (h *held) release() {
	switch states := h.states(); {
	case h.word == nil:
	case h.private:
		h.word.Store(h.seen)
	case states != nil:
		states.Amend(&h.State)
		h.word.Store(h.seen)
	default:
		h.word.Store(h.Word)
	}
}
