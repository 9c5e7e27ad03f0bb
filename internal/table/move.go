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
type move[K comparable, P Policy] struct {
	// to holds the successor for each value of the hash's next bit. They are the same unless the segment splits.
	to [2]*segment[K, P]
	// convert is nil unless the policy changes.
	convert Convert[K]
}

// Convert turns a state into one of another policy. It returns the word, and fills in the extra words to, which are zero.
// If neither policy has those, it may be called more than once, and concurrently.
type Convert[K comparable] func(name Name[K], word atomic.State, from, to []uint64) atomic.State

func (m *move[K, P]) successor(from *segment[K, P], h hash) *segment[K, P] {
	return m.to[h.prefix(from.depth+1)&1]
}

func (m *move[K, P]) carryWord(from, to Ref[K, P]) {
	word := latch.Seal(from.Word())
	if m.convert != nil {
		word = m.convert(from.segment.name(from.slot), word, nil, nil)
	}
	to.Word().CompareAndSwap(atomic.Unset, word)
}

func (m *move[K, P]) carryWords(from, to Ref[K, P]) {
	word := latch.Hold(from.Word())
	if to.segment.own != nil {
		to.segment.own[to.slot/extraAt] = from.Own()
	}
	switch apart := to.segment.apart != nil; {
	case m.convert != nil:
		if apart {
			to.segment.setApart(to.slot, make([]uint64, to.Policy().Width()))
		}
		word = m.convert(from.segment.name(from.slot), word, from.Extra(), to.Extra())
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
func (t *Table[K, P]) Follow(r Ref[K, P]) Ref[K, P] {
	from := r.segment
	switch word := r.Word().Load(); {
	case !word.Sealed():
		return r
	case word == latch.Vacant || word == latch.Held:
		return Ref[K, P]{from, -1}
	}
	m, name := from.move.Load(), from.name(r.slot)
	h := name.id.hash()
	to := m.successor(from, h)
	next := Ref[K, P]{to, to.search(to.home(h), &name)}
	if next.Word().Load() == atomic.Unset {
		m.carryWord(r, next)
	}
	return next
}

// rebuild replaces the segment that holds the hash h by one of the right size, or by two. It needs the shard's lock.
func (t *Table[K, P]) rebuild(sh *keyShard[K, P], from *segment[K, P], h hash, policy P, convert Convert[K]) {
	m := t.prepare(from, policy)
	m.convert = convert
	places := make([]uint32, 0, 2*mostKeys)
	for slot := range from.liveSlots {
		places = append(places, m.place(from, slot))
	}
	from.move.Store(m)
	wide := from.isWide() || policy.Width() > 0
	for slot := range from.liveSlots {
		old, next := Ref[K, P]{from, slot}, Ref[K, P]{m.to[places[0]&1], int(places[0] >> 1)}
		if wide {
			m.carryWords(old, next)
		} else {
			m.carryWord(old, next)
		}
		places = places[1:]
	}
	sh.replace(from, h, m)
}

func (t *Table[K, P]) prepare(from *segment[K, P], policy P) *move[K, P] {
	mixed := from.own != nil
	if from.live <= mostKeys || from.depth == deepest {
		only := newSegment[K](policy, mixed, from.depth, from.live)
		return &move[K, P]{to: [2]*segment[K, P]{only, only}}
	}
	upper := 0
	for slot := range from.liveSlots {
		upper += from.identity(slot).hash().prefix(from.depth+1) & 1
	}
	return &move[K, P]{to: [2]*segment[K, P]{
		newSegment[K](policy, mixed, from.depth+1, from.live-upper), newSegment[K](policy, mixed, from.depth+1, upper),
	}}
}

// place copies a key into a successor that nobody can see yet. It returns the new slot, and in the lowest bit which successor.
func (m *move[K, P]) place(from *segment[K, P], slot int) uint32 {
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
	to.used++
	to.live++
	return uint32(place<<1 | h.prefix(from.depth+1)&1)
}

// replace points the directory at the successors, and doubles it first if they need another bit.
func (sh *keyShard[K, P]) replace(from *segment[K, P], h hash, m *move[K, P]) {
	d := sh.directory.Load()
	if m.to[0].depth > d.depth {
		doubled := &directory[K, P]{make([]stdatomic.Pointer[segment[K, P]], 2*len(d.segments)), d.depth + 1}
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

// Migrate puts every key under a new policy, one segment at a time. If convert is nil, it forgets them all.
func (t *Table[K, P]) Migrate(policy P, convert Convert[K]) {
	t.walk(func(sh *keyShard[K, P], s *segment[K, P], h hash) {
		if convert == nil {
			for slot := range s.liveSlots {
				latch.Hold(s.word(slot))
				t.forget(sh, s, slot)
			}
		}
		t.rebuild(sh, s, h, policy, convert)
	})
	t.ScheduleSweep()
}

// walk visits each segment with its shard locked, and gives a hash that it holds. Keys come and go between the visits.
func (t *Table[K, P]) walk(visit func(*keyShard[K, P], *segment[K, P], hash)) {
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
				sh.clear(sh.segment(h).policy, s.own != nil)
			}
			sh.mu.Unlock()
		}
	}
}
