package table

import (
	stdatomic "sync/atomic"

	"github.com/pawl/pawl/atomic"
)

// move replaces a segment without making its readers wait.
//
// The mover, who has the shard's lock, first builds the successors with every live key in place and every word Unset.
// Then it publishes the move, and carries each word over: it seals the old one and offers its value to the new one by CAS.
// A reader who meets a seal does the same for its own key. All of them carry the same sealed value, so any winner is right,
// and a debit lands either before the seal or in the successor. The directory changes last.
type move[K comparable, C any, R Regime[C]] struct {
	// to holds the successor for each value of the hash's next bit. They are the same unless the segment splits.
	to [2]*segment[K, C, R]
	// convert is nil unless the regime changes.
	convert func(atomic.State, Name[K]) atomic.State
}

func (m *move[K, C, R]) successor(from *segment[K, C, R], h hash) *segment[K, C, R] {
	return m.to[h.prefix(from.depth+1)&1]
}

func (m *move[K, C, R]) carry(from *segment[K, C, R], slot int, to *atomic.Word) {
	state := from.word(slot).Seal()
	if m.convert != nil {
		state = m.convert(state, Name[K]{from.identities[slot], from.key(slot)})
	}
	to.CompareAndSwap(atomic.Unset, state)
}

// Follow returns the new place of a key whose word was sealed. It finds none if the word is not moving,
// but has been forgotten or is held under the shard's lock.
func (t *Table[K, C, R]) Follow(r Ref[K, C, R]) Ref[K, C, R] {
	from := r.segment
	m := from.move.Load()
	// The word is read again after the move: a value seen sealed before then may have been a holder's, and be out of date.
	if m == nil || r.Word().Load() == vacant {
		return Ref[K, C, R]{from, -1}
	}
	id := from.identities[r.slot]
	h := t.hash(id)
	to := m.successor(from, h)
	next := Ref[K, C, R]{to, to.search(h.home(len(to.words)), id, from.key(r.slot))}
	m.carry(from, r.slot, next.Word())
	return next
}

// rebuild replaces the segment that holds the hash h by one of the right size, or by two. It needs the shard's lock.
func (t *Table[K, C, R]) rebuild(sh *keyShard[K, C, R], from *segment[K, C, R], h hash, regime R, convert func(atomic.State, Name[K]) atomic.State) {
	m := t.prepare(from, regime)
	m.convert = convert
	places := make([]uint32, 0, 2*mostKeys)
	for slot := range from.liveSlots {
		places = append(places, t.place(from, slot, m))
	}
	from.move.Store(m)
	for slot := range from.liveSlots {
		m.carry(from, slot, m.to[places[0]&1].word(int(places[0]>>1)))
		places = places[1:]
	}
	sh.replace(from, h, m)
}

func (s *segment[K, C, R]) liveSlots(yield func(int) bool) {
	for slot := range s.words {
		if s.word(slot).Load() != vacant && !yield(slot) {
			return
		}
	}
}

func (t *Table[K, C, R]) prepare(from *segment[K, C, R], regime R) *move[K, C, R] {
	if from.live <= mostKeys || from.depth == deepest {
		only := newSegment[K, C](regime, from.depth, from.live)
		return &move[K, C, R]{to: [2]*segment[K, C, R]{only, only}}
	}
	upper := 0
	for slot := range from.liveSlots {
		upper += t.hash(from.identities[slot]).prefix(from.depth+1) & 1
	}
	return &move[K, C, R]{to: [2]*segment[K, C, R]{
		newSegment[K, C](regime, from.depth+1, from.live-upper), newSegment[K, C](regime, from.depth+1, upper),
	}}
}

// place copies a key into a successor that nobody can see yet. It returns the new slot, and in the lowest bit which successor.
func (t *Table[K, C, R]) place(from *segment[K, C, R], slot int, m *move[K, C, R]) uint32 {
	id := from.identities[slot]
	h := t.hash(id)
	to := m.successor(from, h)
	place := h.home(len(to.words))
	for to.identities[place].high != 0 {
		if place++; place == len(to.words) {
			place = 0
		}
	}
	to.identities[place], to.words[place] = id, uint64(atomic.Unset)
	if id.high == tagHash {
		(*parallel(&to.keys, len(to.words)))[place] = from.key(slot)
	}
	to.setCell(place, from.cell(slot))
	to.used++
	to.live++
	return uint32(place<<1 | h.prefix(from.depth+1)&1)
}

// replace points the directory at the successors, and doubles it first if they need another bit.
func (sh *keyShard[K, C, R]) replace(from *segment[K, C, R], h hash, m *move[K, C, R]) {
	d := sh.directory.Load()
	if m.to[0].depth > d.depth {
		doubled := &directory[K, C, R]{make([]stdatomic.Pointer[segment[K, C, R]], 2*len(d.segments)), d.depth + 1}
		for i := range doubled.segments {
			doubled.segments[i].Store(d.segments[i/2].Load())
		}
		d = doubled
	}
	entries := 1 << (d.depth - from.depth)
	for i := range entries {
		d.segments[h.prefix(from.depth)*entries+i].Store(m.to[2*i/entries])
	}
	sh.directory.Store(d)
}

// Change says how states pass to a new regime. If both functions are nil, every key is forgotten.
type Change[K comparable, C any] struct {
	// Word converts a sealed word's value. It may be called more than once for a word, and concurrently.
	Word func(atomic.State, Name[K]) atomic.State
	// Cell converts a cell in place.
	Cell func(*C)
}

// Migrate puts every key under a new regime, one segment at a time.
func (t *Table[K, C, R]) Migrate(regime R, change Change[K, C]) {
	t.walk(func(sh *keyShard[K, C, R], s *segment[K, C, R], h hash) {
		t.evict(sh, s, t.clock.Now()) // A converted state is as of now, so frequent changes would keep an idle key for ever.
		for slot := range s.liveSlots {
			switch {
			case change.Cell != nil:
				change.Cell(s.cell(slot))
			case change.Word == nil:
				t.forget(sh, s, slot)
			}
		}
		t.rebuild(sh, s, h, regime, change.Word)
	})
	t.Stir()
}

// walk visits each segment with its shard locked, and gives a hash that it holds. Keys come and go between the visits.
func (t *Table[K, C, R]) walk(visit func(*keyShard[K, C, R], *segment[K, C, R], hash)) {
	t.walking.Lock()
	defer t.walking.Unlock()
	for i := range t.shards {
		sh := &t.shards[i]
		// Until the walk ends, segments only split, so one's end is always another's start.
		for h, last := hash(0), false; !last; {
			sh.mu.Lock()
			s := sh.segment(h)
			visit(sh, s, h)
			h += 1 << (64 - s.depth)
			if last = h == 0; last && sh.live == 0 && s.depth > 0 {
				sh.clear(sh.segment(h).regime)
			}
			sh.mu.Unlock()
		}
	}
}
