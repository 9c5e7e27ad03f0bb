// Package wheel is the hierarchical timer wheel under packages timerwheel and executor, and its driver.
//
// # The wheel
//
// A heap of timers costs a logarithm for each operation. A wheel costs a constant: time is cut into ticks, each tick has a slot,
// and a timer is linked into the list of its deadline's slot. To reach far deadlines with few slots, there are levels, like the hands
// of a clock. A slot of level L spans 64^L ticks, and 64 slots make a lap. A far timer starts at a coarse level. As its time nears,
// its slot is spread over the level below, until it is in level 0, where a slot is one tick and its timers fire.
//
// A usual wheel spreads a slot when its time has come. With millions of timers in it, that takes long, and delays those that are due.
// Here each level holds two laps, the current one and the next. So a slot can be spread early, 256 timers at a time:
// the slot of level 1 for the ticks 128 to 191 is spread over level 0's next lap while the ticks 64 to 127 pass.
//
// A bitmap of the occupied slots gives the next tick that has work, so empty ticks cost nothing. Timers are nodes in slabs,
// and link to one another by index (arena.go).
//
// # The driver
//
// [Wheel] has no clock and no lock. [Driver] adds the clock (driver.go). It keeps one runtime timer, set for the wheel's next work,
// and so holds no goroutine while nothing is due. The lock is its owner's, which is a scheduler's shard or an executor.
package wheel

import (
	"math"
	"math/bits"
)

// Never is the tick that does not come.
const Never = math.MaxInt64

const (
	lapBits    = 6
	lapSlots   = 1 << lapBits
	levelSlots = 2 * lapSlots
	levels     = 64/lapBits + 1

	// batch is the most timers moved or fired in one step, and so under one hold of the owner's lock.
	batch = 256
)

// Wheel holds values until their deadlines. The zero Wheel is empty, at tick 0. S is what its owner keeps in each node besides.
type Wheel[T, S any] struct {
	// Postponed, if set, is asked about each timer that is due. If it returns a later deadline, the timer is moved there.
	Postponed func(side *S, deadline int64) int64

	// now never passes the start of an occupied slot.
	now int64
	// next is no later than the first tick at which a timer is due or a slot can be spread.
	next int64
	arena[T, S]
	// slots holds the head of each slot's list, level after level. A level is added when first used.
	slots []link
	// occupied has a bit for each of slots, so a word for each lap.
	occupied [2 * levels]uint64
	// scout walks back from the end of the slot that is being spread. It only reads, and may be stale.
	scout Index
}

// Len returns the number of pending timers.
func (w *Wheel[T, S]) Len() int { return w.len }

// Next returns a tick before which Advance has nothing to do, or Never.
func (w *Wheel[T, S]) Next() int64 {
	if w.len == 0 {
		return Never
	}
	return w.next
}

// Add arms a timer. A deadline that has passed counts as the wheel's current tick. Len must be below MaxLen.
func (w *Wheel[T, S]) Add(deadline int64, value T) Index {
	w.next = w.Next()
	i, n := w.alloc()
	n.deadline, n.value = max(deadline, w.now), value
	w.place(i, n)
	return i
}

// Value returns what i holds now, or the zero value. It accepts a stale Index.
func (w *Wheel[T, S]) Value(i Index) (value T) {
	if n := w.find(i); n != nil {
		return n.value
	}
	return value
}

// Remove disarms a pending timer and returns its value.
func (w *Wheel[T, S]) Remove(i Index) T {
	n := w.node(i)
	value := n.value
	w.unlink(n)
	w.release(i)
	return value
}

// Move gives a pending timer a new deadline.
func (w *Wheel[T, S]) Move(i Index, deadline int64) {
	n := w.node(i)
	w.unlink(n)
	n.deadline = max(deadline, w.now)
	w.place(i, n)
}

// Drain removes every timer, and passes each value to visit, which must not add any.
func (w *Wheel[T, S]) Drain(visit func(T)) {
	for slot := range Index(len(w.slots)) {
		for w.slots[slot].next != slot {
			visit(w.Remove(w.slots[slot].next))
		}
	}
}

// Select returns the values of the chosen timers.
func (w *Wheel[T, S]) Select(chosen func(T) bool) (values []T) {
	for slot := range Index(len(w.slots)) {
		for i := w.slots[slot].next; i != slot; i = w.node(i).next {
			if value := w.node(i).value; chosen(value) {
				values = append(values, value)
			}
		}
	}
	return values
}

// Advance removes and returns the earliest timer that is due at now. It moves at most a batch of timers,
// so when it returns none, it is done only if Next is after now.
func (w *Wheel[T, S]) Advance(now int64) (value T, ok bool) {
	now = min(max(now, w.now), Never-1)
	for budget := batch; now >= w.Next(); {
		if slot := Index(w.now % levelSlots); w.slots[slot].next != slot {
			i := w.slots[slot].next
			n, later := w.node(i), int64(0)
			if w.Postponed != nil {
				later = w.Postponed(&n.side, n.deadline)
			}
			if later <= n.deadline {
				return w.Remove(i), true
			}
			w.Move(i, later)
			budget = max(budget-1, 0)
		}
		if budget == 0 {
			return value, false
		}
		if slot, ok := w.step(now); ok && slot >= levelSlots {
			budget -= w.spread(slot, budget)
		}
	}
	w.now = now
	return value, false
}

// step moves the wheel as far toward now as it may go, and returns the slot that needs work there. If none does, it renews next.
func (w *Wheel[T, S]) step(now int64) (slot Index, ok bool) {
	var first, early Index
	start, next := int64(Never), int64(Never)
	for level := range uint(len(w.slots) / levelSlots) {
		position, found := w.firstOccupied(level)
		if !found {
			continue
		}
		if at := position << (level * lapBits); at < start {
			start, first = at, slotAt(level, position)
		}
		// Of the slots that can be spread, the lowest is the most urgent.
		if at := readyAt(level, position); at < next && next > now {
			next, early = at, slotAt(level, position)
		}
	}
	w.now = min(start, now)
	if start <= now {
		return first, true
	}
	if next > now {
		w.next = next
	}
	return early, next <= now
}

// firstOccupied returns the position of a level's earliest slot: its start, in that level's spans.
func (w *Wheel[T, S]) firstOccupied(level uint) (position int64, found bool) {
	lap := w.now >> (level * lapBits) >> lapBits
	for _, lap := range [...]int64{lap, lap + 1} {
		if word := w.occupied[2*level+uint(lap&1)]; word != 0 {
			return lap<<lapBits + int64(bits.TrailingZeros64(word)), true
		}
	}
	return 0, false
}

func slotAt(level uint, position int64) Index {
	return Index(level*levelSlots) + Index(position&(levelSlots-1))
}

// readyAt returns the tick at which a slot fires or, above level 0, fits into the level below.
func readyAt(level uint, position int64) int64 {
	return (position - int64(min(level, 1))) << (level * lapBits)
}

// spread moves up to limit timers of a slot to lower levels, and returns how many it moved.
func (w *Wheel[T, S]) spread(slot Index, limit int) (moved int) {
	for ; moved < limit && w.slots[slot].next != slot; moved++ {
		i := w.slots[slot].next
		n := w.node(i)
		w.unlink(n)
		w.place(i, n)
		w.advanceScout(slot)
	}
	return moved
}

// advanceScout brings one more of a slot's nodes into the cache. Each step along a list is a miss to memory that waits for
// the one before, so a second walk, from the other end, costs no time, and spares the first walk half of its misses.
func (w *Wheel[T, S]) advanceScout(slot Index) {
	if n := w.find(w.scout); n != nil {
		w.scout = n.prev
	} else {
		w.scout = w.slots[slot].prev
	}
}

// preview shows visit up to a batch of the current tick's timers from each end of their list, which brings them into the cache.
func (w *Wheel[T, S]) preview(visit func(T)) {
	ends := w.slots[w.now%levelSlots]
	for range batch {
		if ends.next < firstNode {
			return
		}
		first, last := w.node(ends.next), w.node(ends.prev)
		visit(first.value)
		visit(last.value)
		if first == last || first.next == ends.prev {
			return
		}
		ends = link{first.next, last.prev}
	}
}

// place links a node into the lowest level whose two laps reach its deadline.
func (w *Wheel[T, S]) place(i Index, n *node[T, S]) {
	level := uint(bits.Len64(uint64(n.deadline-w.now)|1)-1) / lapBits
	if shift := level * lapBits; level > 0 && n.deadline>>shift-w.now>>shift <= 1 {
		level--
	}
	for uint(len(w.slots)) <= level*levelSlots {
		w.addLevel()
	}
	position := n.deadline >> (level * lapBits)
	slot := slotAt(level, position)
	head := &w.slots[slot]
	n.link = link{next: slot, prev: head.prev}
	w.link(head.prev).next, head.prev = i, i
	w.occupied[slot/lapSlots] |= 1 << (slot % lapSlots)
	w.next = min(w.next, readyAt(level, position))
}

func (w *Wheel[T, S]) addLevel() {
	first := Index(len(w.slots))
	w.slots = append(w.slots, make([]link, levelSlots)...)
	for slot := first; slot < first+levelSlots; slot++ {
		w.slots[slot] = link{slot, slot}
	}
}

func (w *Wheel[T, S]) unlink(n *node[T, S]) {
	w.link(n.prev).next, w.link(n.next).prev = n.next, n.prev
	if slot := n.next; slot == n.prev { // Only the slot's head is left.
		w.occupied[slot/lapSlots] &^= 1 << (slot % lapSlots)
	}
}

func (w *Wheel[T, S]) link(i Index) *link {
	if i < firstNode {
		return &w.slots[i]
	}
	return &w.node(i).link
}
