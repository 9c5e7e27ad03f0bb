package limiter

import (
	"hash/maphash"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/pawl/pawl/internal/policy"
)

// compiledPlan is a plan in one allocation. So it lives for as long as a caller has its gate, or a key has a state under it.
type compiledPlan[K comparable] struct {
	gate   KeyedGate[K]
	shared guest
	policy policy.Compiled
}

// planSet spares a caller who names a policy with each request from compiling it each time. It keeps only a few plans alive.
// It is an open-addressed table of weak pointers that is read without a lock, and replaced when it is half full.
type planSet[K comparable] struct {
	slots atomic.Pointer[[]atomic.Pointer[planEntry[K]]]
	// recent has the latest plan of each hash. To follow a weak pointer would be half of a search.
	recent [16]atomic.Pointer[compiledPlan[K]]
	// mu guards the counts, and every change to slots. collected may include plans that a rebuild has dropped already.
	mu              sync.Mutex
	used, collected int
}

type planEntry[K comparable] struct {
	rules policy.Rules
	plan  weak.Pointer[compiledPlan[K]]
}

var planSeed = maphash.MakeSeed()

// Plan returns the keys of the gate's table under some rules.
func (g *KeyedGate[K]) Plan(rules policy.Rules) (*KeyedGate[K], error) {
	k := g.keyed()
	if known := k.plans.find(rules); known != nil {
		return &known.gate, nil
	}
	made := new(compiledPlan[K])
	if err := made.policy.Init(rules, k.clock.Epoch()); err != nil {
		return nil, err
	}
	if err := checkLasts(&made.policy, k.clock); err != nil {
		return nil, err
	}
	made.shared.policy = &made.policy
	made.gate = KeyedGate[K]{keys: k, plan: plan{&made.policy, &made.shared}}
	return &k.plans.add(made).gate, nil
}

// slotOf returns the slot that has some rules, or the empty one that would get them.
func slotOf[K comparable](slots []atomic.Pointer[planEntry[K]], rules policy.Rules, hash uint64) *atomic.Pointer[planEntry[K]] {
	for i := hash; ; i++ {
		slot := &slots[i&uint64(len(slots)-1)]
		if e := slot.Load(); e == nil || e.rules == rules {
			return slot
		}
	}
}

func hashOf(rules policy.Rules) uint64 { return maphash.String(planSeed, string(rules)) }

func (ps *planSet[K]) find(rules policy.Rules) *compiledPlan[K] {
	hash := hashOf(rules)
	if p := ps.recent[hash%uint64(len(ps.recent))].Load(); p != nil && p.policy.Rules == rules {
		return p
	}
	if slots := ps.slots.Load(); slots != nil {
		// The slot may have been empty, and have got other rules since.
		if e := slotOf(*slots, rules, hash).Load(); e != nil && e.rules == rules {
			return e.plan.Value()
		}
	}
	return nil
}

// add returns p, or the plan of the same rules that another caller has added first.
func (ps *planSet[K]) add(p *compiledPlan[K]) *compiledPlan[K] {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	rules := p.policy.Rules
	if known := ps.find(rules); known != nil {
		return known
	}
	if slots := ps.slots.Load(); slots == nil || 2*ps.used >= len(*slots) {
		ps.rebuild()
	}
	hash := hashOf(rules)
	slotOf(*ps.slots.Load(), rules, hash).Store(&planEntry[K]{rules, weak.Make(p)})
	ps.recent[hash%uint64(len(ps.recent))].Store(p)
	ps.used++
	runtime.AddCleanup(p, noteCollected[K], weak.Make(ps)) // A table's keys hold their plans, so a strong pointer would keep both for ever.
	return p
}

// noteCollected shrinks a set once half its plans have been collected.
func noteCollected[K comparable](set weak.Pointer[planSet[K]]) {
	ps := set.Value()
	if ps == nil {
		return
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.collected++
	if 2*ps.collected > ps.used {
		ps.rebuild()
	}
}

// rebuild drops the plans that have been collected, and makes room for at least as many again as are left.
func (ps *planSet[K]) rebuild() {
	var live []*planEntry[K]
	if old := ps.slots.Load(); old != nil {
		for i := range *old {
			if e := (*old)[i].Load(); e != nil && e.plan.Value() != nil {
				live = append(live, e)
			}
		}
	}
	slots := make([]atomic.Pointer[planEntry[K]], 4<<bits.Len(uint(len(live))))
	for _, e := range live {
		slotOf(slots, e.rules, hashOf(e.rules)).Store(e)
	}
	ps.used, ps.collected = len(live), 0
	ps.slots.Store(&slots)
}
