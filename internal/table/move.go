package table

import (
	stdatomic "sync/atomic"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/latch"
)

// move replaces a segment without making its readers wait.
//
// The mover, who has the shard's lock, first builds the successors with every live key in place and every word Unset.
// Then it publishes the move, and carries each word over: it seals the old one and offers its value to the new one by CAS.
// A reader who meets a seal does the same for its own key. All of them carry the same sealed value, so any winner is right,
// and a debit lands either before the seal or in the successor. The directory changes last.
//
// A state that has or gets extra words is carried by the mover alone, who holds it meanwhile, and seals it once it has arrived.
type move[K comparable, P Policy, G Guest] struct {
	// to holds the successor for each value of the hash's next bit. They are the same unless the segment splits.
	to [2]*segment[K, P, G]
	// convert is nil unless the policy changes.
	convert Convert[K, G]
}

// Convert turns a state into one of another policy. It returns the word, and fills in the extra words to, which are zero.
// For a state that is one word before and after, it may be called more than once, and concurrently.
// A key that has a guest keeps it, and has no extra words here.
type Convert[K comparable, G Guest] func(name Name[K], guest G, word atomic.State, from, to []uint64) atomic.State

// replacement describes the successors of a segment.
type replacement[K comparable, P Policy, G Guest] struct {
	policy P
	// convert is nil unless the states change.
	convert Convert[K, G]
	// takesGuests has the slots make room for guests, even if no key has one yet.
	takesGuests bool
}

func (m *move[K, P, G]) successor(from *segment[K, P, G], h hash) *segment[K, P, G] {
	return m.to[h.prefix(from.depth+1)&1]
}

func (m *move[K, P, G]) carryWord(from, to Ref[K, P, G]) {
	word := latch.Seal(from.Word())
	if m.convert != nil {
		word = m.convert(from.segment.name(from.slot), from.Guest(), word, nil, nil)
	}
	to.Word().CompareAndSwap(atomic.Unset, word)
}

func (m *move[K, P, G]) carryWords(from, to Ref[K, P, G]) {
	word := latch.Hold(from.Word())
	guest, hasGuest := from.segment.guest(from.slot)
	switch apart := to.segment.apart != nil; {
	case hasGuest:
		word = m.convert(from.segment.name(from.slot), guest, word, nil, nil)
	case m.convert != nil:
		if apart {
			to.segment.setApart(to.slot, make([]uint64, to.Policy().Width()))
		}
		word = m.convert(from.segment.name(from.slot), guest, word, from.Extra(), to.Extra())
	case apart:
		to.segment.setApart(to.slot, from.Extra())
	default:
		copy(to.Extra(), from.Extra())
	}
	to.Word().Store(word)
	from.Word().Store(latch.Sealed(word))
}

// Follow returns the place to try again for a key whose word was sealed. It finds none if the key has been forgotten or is held:
// the caller must then take the lock.
func (t *Table[K, P, G]) Follow(r Ref[K, P, G]) Ref[K, P, G] {
	from := r.segment
	switch word := r.Word().Load(); {
	case !word.Sealed():
		return r
	case word == latch.Vacant || word == latch.Held:
		return Ref[K, P, G]{from, -1}
	}
	m, name := from.move.Load(), from.name(r.slot)
	h := name.id.hash()
	to := m.successor(from, h)
	next := Ref[K, P, G]{to, to.search(to.home(h), &name)}
	if next.Found() && next.Word().Load() == atomic.Unset { // The key may have left that slot too, which is then retired.
		m.carryWord(r, next)
	}
	return next
}

// rebuild replaces the segment that holds the hash h by one of the right size, or by two. It needs the shard's lock.
func (t *Table[K, P, G]) rebuild(sh *keyShard[K, P, G], from *segment[K, P, G], h hash, r replacement[K, P, G]) {
	m := &move[K, P, G]{to: from.successors(r.policy, r.takesGuests || from.hasGuests()), convert: r.convert}
	places := make([]uint32, 0, 2*mostKeys)
	for slot := range from.liveSlots {
		places = append(places, m.place(from, slot))
	}
	from.move.Store(m)
	extraWords := from.policy.Width()+r.policy.Width() > 0
	for slot := range from.liveSlots {
		old, next := Ref[K, P, G]{from, slot}, Ref[K, P, G]{m.to[places[0]&1], int(places[0] >> 1)}
		// A guest's own state stays where it is, and so needs a hold only if it is converted.
		if guest, ok := from.guest(slot); ok && guest.IsWide() && m.convert != nil || !ok && extraWords {
			m.carryWords(old, next)
		} else {
			m.carryWord(old, next)
		}
		places = places[1:]
	}
	sh.replace(from, h, m)
}

// successors returns the empty segments that are to replace s, as in move.to.
func (s *segment[K, P, G]) successors(policy P, takesGuests bool) [2]*segment[K, P, G] {
	most := mostKeys
	if takesGuests { // Their slots are to take no more room.
		most = mostKeys * extraAt / (extraAt + 1)
	}
	if s.live <= most || s.depth == deepest {
		only := newSegment[K, P, G](policy, takesGuests, s.depth, s.live)
		return [2]*segment[K, P, G]{only, only}
	}
	upper := 0
	for slot := range s.liveSlots {
		upper += s.identity(slot).hash().prefix(s.depth+1) & 1
	}
	return [2]*segment[K, P, G]{
		newSegment[K, P, G](policy, takesGuests, s.depth+1, s.live-upper), newSegment[K, P, G](policy, takesGuests, s.depth+1, upper),
	}
}

// place copies a key into a successor that nobody can see yet. It returns the new slot, and in the lowest bit which successor.
func (m *move[K, P, G]) place(from *segment[K, P, G], slot int) uint32 {
	id := from.identity(slot)
	h := id.hash()
	to := m.successor(from, h)
	place := to.home(h)
	for to.words[place+highAt] != 0 {
		place += to.stride
		if place == len(to.words) {
			place = 0
		}
	}
	to.words[place+highAt], to.words[place+lowAt], to.words[place+wordAt] = id.high, id.low, uint64(atomic.Unset)
	if id.high == tagHash {
		to.setKey(place, from.name(slot).key)
	}
	if guest, ok := from.guest(slot); ok {
		to.setGuest(place, guest)
	}
	to.used++
	to.live++
	return uint32(place<<1 | h.prefix(from.depth+1)&1)
}

// replace points the directory at the successors, and doubles it first if they need another bit.
func (sh *keyShard[K, P, G]) replace(from *segment[K, P, G], h hash, m *move[K, P, G]) {
	d := sh.directory.Load()
	if m.to[0].depth > d.depth {
		doubled := &directory[K, P, G]{make([]stdatomic.Pointer[segment[K, P, G]], 2*len(d.segments)), d.depth + 1}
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

// Migrate puts every key under a new policy, one segment at a time. If convert is nil, it forgets all that have no guest.
func (t *Table[K, P, G]) Migrate(policy P, convert Convert[K, G]) {
	t.walk(func(sh *keyShard[K, P, G], s *segment[K, P, G], h hash) {
		for slot := range s.liveSlots {
			if _, hasGuest := s.guest(slot); convert == nil && !hasGuest {
				latch.Hold(s.word(slot))
				t.forget(sh, s, slot)
			}
		}
		t.rebuild(sh, s, h, replacement[K, P, G]{policy: policy, convert: convert})
	})
	t.ScheduleSweep()
}

// walk visits each segment with its shard locked, and gives a hash that it holds. Keys come and go between the visits.
func (t *Table[K, P, G]) walk(visit func(*keyShard[K, P, G], *segment[K, P, G], hash)) {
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
			last = h == 0
			if last && sh.live == 0 && s.depth > 0 {
				sh.clear(sh.segment(h).policy)
			}
			sh.mu.Unlock()
		}
	}
}
