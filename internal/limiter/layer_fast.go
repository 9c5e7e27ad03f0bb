package limiter

import (
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/tick"
)

// This file is the fast path of layers, as take.go is that of one limit. Whatever it cannot answer takes the general path.
//
// It finds every word first, so that their misses to memory overlap, and then reads the clock. A refusal writes nothing.
// An admission holds each word but one, changes that one by a single compare-and-swap, and stores the others.
// It never waits for a word, so the order is free, and the one is a limiter without keys: those are what goroutines contend for.

// spot is where a state lies.
type spot struct {
	// policy is nil if only the general path can answer: the limit is paused or has a line, or its key has several states.
	policy *policy.Compiled
	clock  *clock.Clock
	// word is nil under Unlimited, and for a key that is new. extra begins the other words.
	word  *atomic.Word
	extra *uint64
	// credit is that of an account.
	credit int64
}

// sighting is a layer's state, and what the fast path has read there before it read the clock.
type sighting struct {
	word  *atomic.Word
	extra *uint64
	seen  atomic.State
	// offset turns a time on the clock of the first layer into one on this layer's.
	offset time.Duration
}

// decideAtOnce answers a request of up to FewLayers that cannot wait. For a refusal, it also returns the layer that needs the longest.
func decideAtOnce(layers []Layer, takes, ticketed bool) (v verdict, slowest int) {
	var storage [FewLayers]sighting
	var clk *clock.Clock
	sightings, last := storage[:len(layers)], 0
	for i := range layers {
		l := &layers[i]
		// The count of refunds is read before the take: one in between must count as a later one.
		s, returns := l.Store.find(l.Key, ticketed)
		if s.policy == nil || l.Cost <= 0 || l.Terms&isCapacity != 0 && hasStore(layers[:i], l.Store) {
			return undecided, 0
		}
		if i == 0 {
			clk = s.clock
		}
		l.policy, l.series, l.returned = s.policy, returns.Series, returns.Total
		sightings[i].word, sightings[i].extra, sightings[i].offset = s.word, s.extra, clk.Since(s.clock)
		if s.word != nil {
			sightings[i].seen = latch.Load(s.word)
		}
		if l.Terms&isAccount != 0 {
			l.marks[creditMark], l.marks[spareMark] = 0, uint64(s.credit)
		}
		if l.Key == keyless || layers[last].Key != keyless {
			last = i
		}
	}
	early, late := clk.Bounds()
	for {
		if takes && mayAdmit(layers, sightings, early, late) && charge(layers, sightings, last, late-early) {
			return admitted, 0
		}
		v, slowest = look(layers, sightings, early, late)
		switch {
		case v == refused || v == admitted && !takes:
			return v, slowest
		case early == late:
			return undecided, 0
		}
		// The answer lies between the bounds, or a race has been lost.
		for i := range sightings {
			if s := &sightings[i]; s.word != nil {
				s.seen = latch.Load(s.word)
			}
		}
		early = clk.Now()
		late = early
	}
}

func hasStore(layers []Layer, s Store) bool {
	for i := range layers {
		if layers[i].Store == s {
			return true
		}
	}
	return false
}

// takeWord is takeWithin for a layer. It leaves the headroom of a quota's shared capacity.
func (l *Layer) takeWord(seen atomic.State, slack time.Duration) (next atomic.State, ok bool) {
	if headroom := -l.spare(); headroom > 0 {
		if _, ok := l.policy.Meter.Take(seen, l.at, tick.Sum(l.Cost, headroom)); !ok {
			return 0, false
		}
	}
	return takeWithin(l.policy, seen, l.at, l.at+slack, l.Cost)
}

// mayAdmit reports whether every state of one word has the tokens. It gives each layer its time, and as its mark the word that a take leaves.
func mayAdmit(layers []Layer, sightings []sighting, early, late time.Duration) bool {
	for i := range layers {
		l, s := &layers[i], &sightings[i]
		l.at = early + s.offset
		ok := l.at >= 0
		switch p := l.policy; {
		case !ok || s.word == nil:
			ok = ok && p.Shape == policy.Stateless
		case p.Smooth && l.Terms&isCapacity == 0:
			l.marks[0], ok = p.Bucket().Take(uint64(s.seen), p.Bucket().Ticks(l.at), l.Cost)
		case p.Shape == policy.OneWord:
			var next atomic.State
			next, ok = l.takeWord(s.seen, late-early)
			l.marks[0] = uint64(next)
		}
		if !ok {
			return false
		}
	}
	return true
}

// charge takes the tokens that mayAdmit has seen, or changes nothing. slack is the distance between the bounds.
func charge(layers []Layer, sightings []sighting, last int, slack time.Duration) bool {
	var before [FewLayers]atomic.State
	var holds uint8
	ok := true
	for n := 1; n <= len(layers) && ok; n++ {
		i := last + n
		if i >= len(layers) {
			i -= len(layers)
		}
		switch l, s := &layers[i], &sightings[i]; {
		case s.word == nil:
		case l.policy.Shape == policy.OneWord:
			before[i], ok = l.swapWord(s, i == last, slack)
			if ok && i != last {
				holds |= 1 << i
			}
		default:
			before[i], ok = latch.Try(s.word)
			if ok {
				holds |= 1 << i
				ok = l.policy.Set.Admits(s.extraWords(l.policy), l.at, l.at+slack, l.Cost)
			}
		}
	}
	for i := range layers {
		l, s, word := &layers[i], &sightings[i], before[i]
		switch p := l.policy; {
		case !ok:
		case p.Shape == policy.OneWord:
			word = atomic.State(l.marks[0])
			bucket := p.Bucket()
			l.describe(bucket.Left(l.marks[0], bucket.Scale().At(l.at)), bucket.UntilFull(l.marks[0], l.at))
		default:
			state := policy.State{Policy: p, Extra: s.extraWords(p)}
			state.Book(l.at, l.at, l.Cost)
			state.Mark(&l.marks)
			l.describeState(&state, l.at)
		}
		if holds>>i&1 != 0 {
			s.word.Store(word)
		}
		l.outcome = isAllowed
	}
	return ok
}

// swapWord holds a word that has the layer's tokens or, for the last, takes them. It returns the word as it was.
func (l *Layer) swapWord(s *sighting, isLast bool, slack time.Duration) (seen atomic.State, ok bool) {
	for seen, next := s.seen, atomic.State(l.marks[0]); ; {
		l.marks[0] = uint64(next)
		if !isLast {
			next = latch.Held
		}
		if s.word.CompareAndSwap(seen, next) { // For the last, linearizes: admission.
			return seen, true
		}
		seen = latch.Load(s.word)
		next, ok = l.takeWord(seen, slack)
		if !ok {
			return 0, false
		}
	}
}

func (s *sighting) extraWords(p *policy.Compiled) []uint64 { return unsafe.Slice(s.extra, p.Width()) }

func (l *Layer) describeState(s *policy.State, now time.Duration) {
	remaining, freshAt := s.Balance(now)
	l.describe(remaining, timeUntil(freshAt, now))
}

// look fills in each layer's own decision, and changes nothing. Any one refusal decides, so they need not be seen in one instant.
// A key that is new counts as fresh, which is enough for a refusal, as that adds no key.
func look(layers []Layer, sightings []sighting, early, late time.Duration) (v verdict, slowest int) {
	var longest time.Duration
	v = admitted
	for i := range layers {
		l, s := &layers[i], &sightings[i]
		now, needed := early+s.offset, tick.Sum(l.Cost, -l.spare())
		at, isNew := now, s.word == nil && l.policy.Shape != policy.Stateless
		switch {
		case now < 0 || isNew && needed > l.policy.Limit || s.seen.Sealed():
			return undecided, 0
		case s.word == nil:
			l.describe(l.policy.Limit, 0)
			if isNew && v == admitted {
				v = undecided
			}
		case l.policy.Shape == policy.OneWord:
			state := policy.State{Policy: l.policy, Word: s.seen}
			if needed > 0 {
				at = state.Earliest(now, needed)
			}
			if at > now && at <= refusesUntil(early, late)+s.offset {
				return undecided, 0
			}
			l.describeState(&state, now)
		default:
			word, ok := latch.Try(s.word)
			if !ok {
				return undecided, 0
			}
			state := policy.State{Policy: l.policy, Word: word, Extra: s.extraWords(l.policy)}
			if !l.policy.Set.Admits(state.Extra, now, now, needed) {
				now, at = earliestOfHeld(&state, l.Store.timeBase(), needed)
			}
			l.describeState(&state, now)
			s.word.Store(word)
		}
		l.setVerdict(&Decision{Allowed: at == now, Never: at == tick.Never, RetryAfter: at - now})
		if wait := waitUntil(at, now); wait > longest {
			v, slowest, longest = refused, i, wait
		}
	}
	return v, slowest
}
