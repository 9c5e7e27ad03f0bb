package limiter

import (
	"cmp"
	"time"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/ledger"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
)

// This file holds the state of a key, and gives the key the slot that the holder needs. A slot has one of three forms:
//
//   - One state under the table's policy. It has no guest.
//   - One state under a plan. If that is one word, the slot's guest is the plan's, which all its keys share.
//   - The policy.States of a key that has been under several policies lately, in a guest of its own.
//
// A key passes from one form to another under the lock of its shard, which is rare. In the first two, a request for the policy
// that the key has is one lookup and one compare-and-swap.

// guest is the table.Guest of a key. Its fields never change, but for settled. The slot's word guards what they point to.
type guest struct {
	// policy is that of the key's only state, whose first word is the slot's. It is nil if states is set.
	policy *policy.Compiled
	extra  []uint64
	states *policy.States
	// account is set for a key of a Book that has had credit, or another tier.
	account *ledger.Account
	// settled is set if states has come down to one, which can go back into a slot.
	settled bool
}

func (g *guest) accountOrNil() *ledger.Account {
	if g == nil {
		return nil
	}
	return g.account
}

func (g *guest) IsWide() bool { return g.extra != nil || g.states != nil || g.account != nil }

func (g *guest) FreshAt(word atomic.State) time.Duration {
	if g.states != nil {
		return max(g.states.Until(), g.account.FreshAt())
	}
	return max(g.policy.FreshAt(word, g.extra), g.account.FreshAt())
}

// plan is the policy that a request names. The zero plan stands for the table's own, or in a Book for that of the account's tier.
type plan struct {
	policy *policy.Compiled
	// shared is the guest of the keys that have one word under the policy, and nothing else. It is nil for the table's own.
	shared *guest
}

// isUnlimited takes a nil plan for the table's own.
func (p *plan) isUnlimited() bool {
	return p != nil && p.policy != nil && p.policy.Shape == policy.Stateless
}

// guestOf returns the guest for a key whose only state is under the plan.
func (p plan) guestOf(account *ledger.Account) *guest {
	switch width := p.policy.Width(); {
	case account == nil && (p.shared == nil || width == 0):
		return p.shared
	case width == 0:
		return &guest{policy: p.policy, account: account}
	default:
		return &guest{policy: p.policy, extra: make([]uint64, width)}
	}
}

// isCounted reports whether requests under a policy are charged to a state.
func isCounted(p *policy.Compiled) bool { return p.Shape != policy.Stateless && p != noAllowance }

// resolve replaces the zero plan by the one that it stands for.
func (k *Keyed[K]) resolve(p plan, ref keyRef[K], account *ledger.Account) plan {
	switch {
	case p.policy != nil:
		return p
	case k.tiers != nil:
		return k.tiers.of(account).allowance
	}
	return plan{policy: ref.Policy()}
}

// soleUnder returns the policy that is named, or the table's for nil, if a key that was found has one state, and that is under it.
// Otherwise it returns nil.
func soleUnder[K comparable](ref keyRef[K], named *policy.Compiled) *policy.Compiled {
	stored, g := ref.Policy(), ref.Guest()
	switch {
	case g == nil && named == nil:
		return stored
	case g != nil:
		stored = g.policy
	}
	if stored == named || stored != nil && named != nil && stored.Rules.SameArithmetic(named.Rules) {
		return named
	}
	return nil
}

// extraAt returns the extra words of a key's only state.
func extraAt[K comparable](ref keyRef[K]) []uint64 {
	if g := ref.Guest(); g != nil {
		return g.extra
	}
	return ref.Extra()
}

// hold is as in Store.
func (k *Keyed[K]) hold(name *table.Name[K], p plan, a access, at time.Duration) held {
	if h, ok := k.tryHold(name, p, a); ok {
		return h
	}
	return k.holdLocked(name, p, a, at)
}

// tryHold is as in Store.
func (k *Keyed[K]) tryHold(name *table.Name[K], p plan, a access) (h held, ok bool) {
	ref, pausedUntil := k.table.Find(name), k.pausedUntil(name)
	if named := cmp.Or(p.policy, ref.Policy()); named.Shape == policy.Stateless && k.tiers == nil {
		return held{State: policy.State{Policy: named}, pausedUntil: pausedUntil}, true
	}
	for ; ref.Found(); ref = k.table.Follow(ref) {
		word, ok := latch.Try(ref.Word())
		if !ok {
			continue
		}
		h = k.heldAt(ref, word, p, a)
		h.pausedUntil, ok = pausedUntil, !h.needsAnotherSlot()
		if !ok {
			h.release()
		}
		return h, ok
	}
	return h, false
}

// heldAt describes a slot whose word the caller has just taken hold of.
func (k *Keyed[K]) heldAt(ref keyRef[K], word atomic.State, p plan, a access) held {
	h := held{State: policy.State{Policy: ref.Policy(), Word: word, Extra: extraAt(ref)}, word: ref.Word(), seen: word, private: true}
	h.access, h.guest = a, ref.Guest()
	if h.guest != nil {
		h.Policy = h.guest.policy
	}
	h.named = k.resolve(p, ref, h.account())
	return h
}

// soleState returns the key's only state, if it can lie in a slot.
func (h *held) soleState() (s policy.State, ok bool) {
	if states := h.states(); states != nil {
		s, _ = states.Sole()
		return s, h.guest.settled && s.Policy != nil
	}
	return h.State, true
}

// isMoving reports whether the holder is to store that the key is under the policy that is named.
func (h *held) isMoving() bool { return h.access&moves != 0 && isCounted(h.named.policy) }

func (h *held) needsAnotherSlot() bool {
	if h.access&opensAccount != 0 && h.account() == nil {
		return true
	}
	sole, isSole := h.soleState()
	switch {
	case !isSole || !h.isMoving():
		return false
	case !sole.Policy.Rules.SameArithmetic(h.named.policy.Rules):
		return h.states() == nil
	}
	return h.states() != nil || h.guest != nil && h.named.shared == nil
}

// holdLocked is hold for a key that may be new, or need another slot.
func (k *Keyed[K]) holdLocked(name *table.Name[K], p plan, a access, at time.Duration) (h held) {
	pausedUntil := k.pausedUntil(name)
	if a&adds != 0 {
		k.noteTime(at)
	}
	entry := k.table.Lock(name)
	defer entry.Unlock()
	if entry.Live() {
		h = k.heldAt(entry.Ref, latch.Hold(entry.Word()), p, a)
		if h.needsAnotherSlot() {
			word := changeSlot(&entry, &h)
			h = k.heldAt(entry.Ref, word, p, a)
		}
	} else {
		h = k.add(&entry, p, a)
	}
	h.pausedUntil = pausedUntil
	return h
}

// changeSlot moves a key that the caller holds to the slot that it needs. The caller then holds that, and this returns its word.
func changeSlot[K comparable](entry *keyEntry[K], h *held) atomic.State {
	account, states := h.account(), h.states()
	if account == nil && h.access&opensAccount != 0 {
		account = new(ledger.Account)
	}
	sole, isSole := h.soleState()
	under := h.named
	switch {
	case isSole && !h.isMoving():
		under = plan{policy: sole.Policy}
	case isSole && sole.Policy.Rules.SameArithmetic(under.policy.Rules):
	case states == nil:
		return entry.Replace(&guest{states: policy.NewStates(sole.Clone(), entry.Floor()), account: account})
	default:
		return entry.Replace(&guest{states: states, account: account})
	}
	if states != nil {
		entry.RaiseFloor(states.Floor)
	}
	entry.Replace(under.guestOf(account))
	copy(extraAt(entry.Ref), sole.Extra)
	return sole.Word
}

// add is hold for a key that has no state. Unless it gives the key a slot, the result is a fresh state that is not kept.
func (k *Keyed[K]) add(entry *keyEntry[K], p plan, a access) held {
	named := k.resolve(p, entry.Ref, nil)
	var account *ledger.Account
	if a&opensAccount != 0 {
		account = new(ledger.Account)
	}
	switch {
	case isCounted(named.policy):
	case account != nil:
		named = plan{policy: noAllowance}
	default:
		return held{State: policy.State{Policy: named.policy}}
	}
	if a&adds != 0 {
		var extraRoom int
		if a&pastCap != 0 {
			extraRoom = k.config.MaxKeys
		}
		g := named.guestOf(account)
		if word, ok := entry.Insert(g, extraRoom); ok {
			if g != nil {
				word = g.policy.Fresh(g.extra, entry.Floor())
			}
			h := k.heldAt(entry.Ref, word, p, a)
			h.isNew, h.admitWhenFull = true, k.config.AdmitWhenFull
			return h
		}
	}
	full := a&adds != 0 || a != amends && !entry.HasRoom()
	return held{State: named.policy.FreshState(entry.Floor()), full: full, admitWhenFull: k.config.AdmitWhenFull}
}
