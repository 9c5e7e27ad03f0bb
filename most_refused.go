package pawl

import (
	"context"
	"fmt"

	"github.com/pawl/pawl/internal/top"
)

const maxTopKeys = 1 << 20

// MostRefused finds the keys that a gate refuses most, in memory for a fixed number of them. Make one with [NewMostRefused],
// and give its Observe to [Wrap]:
//
//	gate = pawl.Wrap(gate, pawl.Hooks{Observe: refused.Observe})
//
// With room for n keys, it lists every key that has had more than one in n of the refusals. A refusal takes a short lock, and an admission none.
type MostRefused struct{ counts *top.Counts }

// RefusedKey is a key of a [MostRefused]. One of more than 256 bytes is cut there.
type RefusedKey struct {
	Key string
	// The key has been refused at least AtLeast times, and at most AtMost. They differ if it has taken the place of another.
	AtLeast, AtMost int64
}

// NewMostRefused has room for 1 to 1<<20 keys. Its error wraps [ErrInvalid].
func NewMostRefused(keys int) (*MostRefused, error) {
	if keys < 1 || keys > maxTopKeys {
		return nil, fmt.Errorf("%w number of keys: it is %d, want 1 to %d", ErrInvalid, keys, maxTopKeys)
	}
	return &MostRefused{top.New(keys)}, nil
}

// Observe counts a refusal. It leaves out errors and Degraded decisions, which say nothing of the key.
func (m *MostRefused) Observe(_ context.Context, r Request, d Decision, err error) {
	if counts := m.made(); !d.Allowed && !d.Degraded && err == nil {
		counts.Add(r.Key)
	}
}

// Keys returns the keys, the most refused first.
func (m *MostRefused) Keys() (keys []RefusedKey) {
	for _, c := range m.made().Sorted() {
		keys = append(keys, RefusedKey(c))
	}
	return keys
}

// Reset forgets all counts. Call it at intervals to see who is being refused now.
func (m *MostRefused) Reset() { m.made().Reset() }

func (m *MostRefused) made() *top.Counts {
	if m.counts == nil {
		panic("pawl: the zero MostRefused is not usable: make one with pawl.NewMostRefused")
	}
	return m.counts
}
