package limiter

import (
	"time"
	"unsafe"

	"github.com/pawl/pawl/atomic"
	"github.com/pawl/pawl/internal/clock"
	"github.com/pawl/pawl/internal/latch"
	"github.com/pawl/pawl/internal/policy"
	"github.com/pawl/pawl/internal/table"
	"github.com/pawl/pawl/internal/tick"
)

// This file is the fast path of layers, as take.go is that of one limit. Whatever it cannot answer takes the general path.
//
// It finds every word first, so that their misses to memory overlap, and then reads the clock. A refusal writes nothing.
// An admission holds each word but one, changes that one by a single compare-and-swap, and stores the others.
// It never waits for a word, so the order is free, and the one is a limiter without keys: those are what goroutines contend for.

// spot is where a state lies. With a fifth field the compiler would copy it through memory, which stalls each layer.
type spot struct {
	// policy is nil if only the general path can answer: the limit is paused or has a line, or its key has several states.
	policy *policy.Compiled
	clock  *clock.Clock
	// word is nil under Unlimited, and for a key that is new. extra begins the other words.
	word  *atomic.Word
	extra *uint64
}

// sighting is a layer's state, and what the fast path has read there before it read the clock.
type sighting struct {
	word  *atomic.Word
	extra *uint64
	seen  atomic.State
	// beforeHold is the word that a hold has replaced. It may be newer than the clock's reading, and so is no ground for a refusal.
	beforeHold atomic.State
	// offset turns a time on the clock of the first layer into one on this layer's.
	offset time.Duration
}

// decideAtOnce answers a request of up to FewLayers that cannot wait. For a refusal, it also returns the layer that needs the longest.
// given is as Question.At.
func decideAtOnce(layers []Layer, takes, ticketed bool, given *time.Time) (v verdict, slowest int) {
	var storage [FewLayers]sighting
	var clk *clock.Clock
	sightings, last, hasNewKey := storage[:len(layers)], 0, false
	for i := range layers {
		l, s := &layers[i], &sightings[i]
		at := findPlain(l.Store, l.Key, ticketed)
		l.series, l.returned = 0, 0
		if at.word == nil {
			at = l.find(ticketed)
			if l.Key == keyless {
				last = i
			}
			if at.policy == nil || l.Terms&isCapacity != 0 && hasStore(layers[:i], l.Store) {
				return undecided, 0
			}
			hasNewKey = hasNewKey || at.word == nil && at.policy.Shape != policy.Stateless
		}
		if l.Cost <= 0 {
			return undecided, 0
		}
		if i == 0 {
			clk = at.clock
		}
		l.policy, s.word, s.extra, s.offset = at.policy, at.word, at.extra, clk.Since(at.clock)
		if given != nil { // The bounds are then 0, and the offset is the whole time.
			if at.policy.Shape == policy.MultiWord {
				return undecided, 0
			}
			s.offset = sinceEpoch(*given, at.clock.Epoch())
		}
		if s.word != nil {
			s.seen = latch.Load(s.word)
		}
	}
	var early, late time.Duration
	if given == nil {
		early, late = clk.Bounds()
	}
	for {
		if takes && mayAdmit(layers, sightings, early, late) && charge(layers, sightings, last, late-early) {
			return admitted, 0
		}
		v, slowest = look(layers, sightings, early, late)
		switch {
		case v == refused || v == admitted && !takes:
			return v, slowest
		case early == late || hasNewKey:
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

// findPlain is Store.find for the commonest layer, without its calls: a known string key whose state is one word,
// in a table that has had no refund. For any other, the word is nil.
func findPlain(store Store, key table.ID, ticketed bool) spot {
	g, ok := store.(*KeyedGate[string])
	if !ok {
		return spot{}
	}
	k := g.keyed()
	if k.mayHoldBack() || ticketed && !k.returns.areZero() {
		return spot{}
	}
	p, word, guest := k.table.FindWord(key)
	return plainSpot(g, p, word, guest)
}

// plainSpot takes what the table has found, and returns the zero spot unless that is one word under the gate's policy.
func plainSpot(g *KeyedGate[string], p *policy.Compiled, word *atomic.Word, found *guest) spot {
	if g.plan.policy != nil {
		p = g.plan.policy
	}
	if p.Shape != policy.OneWord || found != g.plan.shared {
		return spot{}
	}
	return spot{policy: p, clock: g.keys.clock, word: word}
}

// find is Store.find. The count of refunds is read before the take: one in between must count as a later one.
func (l *Layer) find(ticketed bool) spot {
	at, returns, credit := l.Store.find(l.Key, ticketed)
	l.series, l.returned = returns.Series, returns.Total
	if l.Terms&isAccount != 0 {
		l.marks[creditMark], l.marks[spareMark] = 0, uint64(credit)
	}
	return at
}

func hasStore(layers []Layer, s Store) bool {
	for i := range layers {
		if layers[i].Store == s {
			return true
		}
	}
	return false
}

// takeWord works out the take from a word. It gives the layer its decision and, as its mark, the word that the take leaves.
// It leaves the headroom of a quota's shared capacity.
func (l *Layer) takeWord(seen atomic.State, slack time.Duration) bool {
	bucket := l.policy.Bucket()
	ticks := bucket.Scale().At(l.at)
	next, ok := takeWithin(l.policy, seen, l.at, l.at+slack, l.Cost)
	if !ok {
		return false
	}
	left := bucket.Left(uint64(next), ticks)
	l.marks[0] = uint64(next)
	l.describe(left, bucket.UntilFull(uint64(next), l.at))
	return left >= -l.spare()
}

// mayAdmit reports whether every state of one word has the tokens. It gives each layer its time.
func mayAdmit(layers []Layer, sightings []sighting, early, late time.Duration) bool {
	sightings = sightings[:len(layers)]
	for i := range layers {
		l, s := &layers[i], &sightings[i]
		now := early + s.offset
		l.at, l.outcome = now, isAllowed
		switch p := l.policy; {
		case now < 0:
			return false
		case s.word == nil:
			if p.Shape != policy.Stateless {
				return false
			}
			l.describe(p.Limit, 0)
		case p.Smooth && !l.IsOfQuota(): // This is takeWord without its calls.
			bucket := p.Bucket()
			ticks := bucket.Ticks(now)
			next, ok := bucket.Take(uint64(s.seen), ticks, l.Cost)
			if !ok {
				return false
			}
			l.marks[0], l.remaining, l.resetAfter = next, bucket.Left(next, ticks), bucket.UntilFull(next, now)
		case p.Shape == policy.OneWord && !l.takeWord(s.seen, late-early):
			return false
		}
	}
	return true
}

// charge takes the tokens that mayAdmit has seen, or changes nothing. slack is the distance between the bounds.
func charge(layers []Layer, sightings []sighting, last int, slack time.Duration) bool {
	sightings = sightings[:len(layers)]
	count, ok := 0, true
	for ; count < len(layers); count++ {
		if s := &sightings[count]; count != last && s.word != nil {
			l := &layers[count]
			s.beforeHold = s.seen
			ok = l.policy.Shape == policy.OneWord && s.word.CompareAndSwap(s.seen, latch.Held) || l.hold(s, slack)
			if !ok {
				break
			}
		}
	}
	if l, s := &layers[last], &sightings[last]; ok && s.word != nil {
		// Linearizes: admission.
		if l.policy.Shape != policy.OneWord || !s.word.CompareAndSwap(s.seen, atomic.State(l.marks[0])) {
			ok = l.takeLast(s, slack)
		}
	}
	for i := range count {
		switch l, s := &layers[i], &sightings[i]; {
		case i == last || s.word == nil:
		case !ok:
			latch.Release(s.word, s.beforeHold)
		case l.policy.Shape == policy.OneWord:
			latch.Release(s.word, atomic.State(l.marks[0]))
		default:
			l.takeHeld(s)
		}
	}
	return ok
}

// hold holds a state if it has the layer's tokens. It may have changed since it was seen.
func (l *Layer) hold(s *sighting, slack time.Duration) (ok bool) {
	s.beforeHold, ok = latch.Try(s.word)
	if !ok {
		return false
	}
	if l.policy.Shape == policy.OneWord {
		ok = l.takeWord(s.beforeHold, slack)
	} else {
		ok = l.policy.Set.Admits(s.extraWords(l.policy), l.at, l.at+slack, l.Cost)
	}
	if !ok {
		latch.Release(s.word, s.beforeHold)
	}
	return ok
}

// takeLast charges a state that has changed since it was seen, or has several words. One word is not held, so its other users never wait.
func (l *Layer) takeLast(s *sighting, slack time.Duration) bool {
	for l.policy.Shape == policy.OneWord {
		seen := latch.Load(s.word)
		if !l.takeWord(seen, slack) {
			return false
		}
		if s.word.CompareAndSwap(seen, atomic.State(l.marks[0])) {
			return true
		}
	}
	ok := l.hold(s, slack)
	if ok {
		l.takeHeld(s)
	}
	return ok
}

// takeHeld charges a state of several words, and releases it.
func (l *Layer) takeHeld(s *sighting) {
	state := policy.State{Policy: l.policy, Extra: s.extraWords(l.policy)}
	state.Book(l.at, l.at, l.Cost)
	state.Mark(&l.marks)
	l.describeState(&state, l.at)
	latch.Release(s.word, s.beforeHold)
}

func (s *sighting) extraWords(p *policy.Compiled) []uint64 { return unsafe.Slice(s.extra, p.Width()) }

func (l *Layer) describeState(s *policy.State, now time.Duration) {
	remaining, freshAt := s.Balance(now)
	l.describe(remaining, timeUntil(freshAt, now))
}

// hasTokens is look without its calls, for a smooth bucket that would admit the layer. It reports false for any other.
func (l *Layer) hasTokens(s *sighting, now time.Duration) bool {
	if !l.policy.Smooth || s.word == nil || now < 0 || l.IsOfQuota() {
		return false
	}
	bucket := l.policy.Bucket()
	ticks := bucket.Ticks(now)
	_, ok := bucket.Take(uint64(s.seen), ticks, l.Cost)
	if ok {
		l.outcome, l.remaining, l.resetAfter = isAllowed, bucket.Burst(), 0
		if state := uint64(s.seen); state > ticks {
			l.remaining, l.resetAfter = bucket.Left(state, ticks), bucket.UntilFull(state, now)
		}
	}
	return ok
}

// look fills in each layer's own decision, and changes nothing. Any one refusal decides, so they need not be seen in one instant.
// A key that is new counts as fresh, which is enough for a refusal, as that adds no key.
func look(layers []Layer, sightings []sighting, early, late time.Duration) (v verdict, slowest int) {
	var longest time.Duration
	v = admitted
	for i := range layers {
		l, s := &layers[i], &sightings[i]
		now := early + s.offset
		if l.hasTokens(s, now) {
			continue
		}
		needed := tick.Sum(l.Cost, -l.spare())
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
			bucket, state := l.policy.Bucket(), uint64(s.seen)
			if needed > 0 {
				at = max(now, bucket.Earliest(state, needed))
			}
			if at > now && at <= refusesUntil(early, late)+s.offset {
				return undecided, 0
			}
			l.describe(bucket.Remaining(state, now), timeUntil(bucket.Scale().When(state), now))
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
			latch.Release(s.word, word)
		}
		l.outcome = isAllowed
		if at > now {
			l.setVerdict(&Decision{Never: at == tick.Never, RetryAfter: at - now})
			if wait := waitUntil(at, now); wait > longest {
				v, slowest, longest = refused, i, wait
			}
		}
	}
	return v, slowest
}
