// Package top finds the commonest keys of a stream in bounded memory, by the Space-Saving method: when there is no room,
// a new key takes the place and the count of the rarest.
package top

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"github.com/pawl/pawl/internal/collection"
)

const longestKey = 256

var seed = maphash.MakeSeed()

// Count bounds how often a key has been added.
type Count struct {
	Key             string
	AtLeast, AtMost int64
}

// Counts is safe for concurrent use.
type Counts struct {
	room int

	mu     sync.Mutex
	byKey  map[identity]*entry
	rarest collection.Heap[*entry]
}

// identity keeps long keys apart that begin alike.
type identity struct {
	start string
	rest  uint64
}

type entry struct {
	collection.Position
	identity
	atLeast, atMost int64
}

func (e *entry) Before(other *entry) bool { return e.atMost < other.atMost }

// New returns counts that have room for so many keys.
func New(room int) *Counts { return &Counts{room: room, byKey: map[identity]*entry{}} }

// Add counts a key once.
func (c *Counts) Add(key string) {
	id := identity{start: key}
	if len(key) > longestKey {
		id = identity{key[:longestKey], maphash.String(seed, key)}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.byKey[id]
	if e == nil {
		if len(c.byKey) < c.room {
			e = new(entry)
		} else {
			e = c.rarest.First()
			delete(c.byKey, e.identity)
		}
		e.identity, e.atLeast = identity{strings.Clone(id.start), id.rest}, 0
		c.byKey[e.identity] = e
	}
	e.atLeast, e.atMost = e.atLeast+1, e.atMost+1
	c.rarest.Place(e)
}

// Sorted returns the counts, the highest certain one first.
func (c *Counts) Sorted() []Count {
	c.mu.Lock()
	counts := make([]Count, 0, len(c.byKey))
	for _, e := range c.byKey {
		counts = append(counts, Count{e.start, e.atLeast, e.atMost})
	}
	c.mu.Unlock()
	slices.SortFunc(counts, func(a, b Count) int { return cmp.Or(cmp.Compare(b.AtLeast, a.AtLeast), cmp.Compare(a.Key, b.Key)) })
	return counts
}

// Reset forgets all keys.
func (c *Counts) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byKey, c.rarest = map[identity]*entry{}, collection.Heap[*entry]{}
}
