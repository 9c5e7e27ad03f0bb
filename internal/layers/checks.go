package layers

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/table"
)

// This file turns the checks of a request into layers.

var errTooMany = fmt.Errorf("%w checks: want at most %d limits, counting each part of a joint and a quota's shared capacity",
	misuse.ErrInvalid, limiter.MaxLayers)

// AddPlain is Add for a limiter or a table without wrappers. It reports false, having added nothing, if Add may fail.
func (t *Ticket) AddPlain(store limiter.Store, key table.ID, cost int64) bool {
	if t.count >= limiter.FewLayers || cost < 0 {
		return false
	}
	for i := range t.few[:t.count] {
		if other := &t.few[i]; other.Key == key && limiter.SameStore(other.Store, store) {
			return false
		}
	}
	l := &t.few[t.count]
	l.Store, l.Key, l.Cost, l.Check = store, key, max(cost, 1), t.checks
	t.count, t.checks = t.count+1, t.checks+1
	return true
}

// Add adds a check. adapt makes a Backend of a gate that is not local.
func (t *Ticket) Add(ops *gate.Ops, key string, cost int64, adapt func(store any) Backend) error {
	if cost < 0 && t.negative == 0 {
		t.negative = t.checks + 1
	}
	first := int(t.count)
	if err := t.addLayers(ops, key, cmp.Or(cost, 1), 0, adapt); err != nil {
		return err
	}
	layers := t.layers()
	for i := first; i < len(layers); i++ {
		layers[i].Check = t.checks
		for j := range i {
			if layers[i].SameLimit(&layers[j]) {
				return errSameLimit(int(layers[j].Check), t.Checks())
			}
		}
	}
	t.checks++
	return nil
}

func errSameLimit(a, b int) error {
	return fmt.Errorf("%w checks: %d and %d have the same limiter and key", misuse.ErrInvalid, a, b)
}

// addLayers adds those of a gate. It may run the user's code.
func (t *Ticket) addLayers(ops *gate.Ops, key string, cost int64, terms limiter.Terms, adapt func(store any) Backend) error {
	if !ops.Keyless {
		key = ops.Hooks.KeyFor(key)
	}
	if joint, ok := ops.Local.(*Joint); ok {
		joint.mustBeMade()
		for i := range joint.parts {
			p := &joint.parts[i]
			if err := t.addLayers(&p.Ops, key, limiter.PartCost(p.Cost, cost), terms|p.terms, adapt); err != nil {
				return err
			}
		}
		return nil
	}
	t.hasFixed = t.hasFixed || terms&limiter.Fixed != 0
	if ops.Store != nil {
		layers, err := t.grow(1)
		if err == nil {
			layers[0].Store, layers[0].Key, layers[0].Cost, layers[0].Terms = ops.Store, idOf(ops, key), cost, terms
		}
		return err
	}
	book, store := gate.StoreOf(ops.Bare)
	if book == nil {
		return t.addRemote(adapt(store), key, cost, terms)
	}
	layers, err := t.grow(book.Layers())
	if err == nil {
		book.FillIn(layers, table.IDOf(key), cost, terms)
	}
	return err
}

// idOf returns the key of a gate's store, for one that its hooks have given.
func idOf(ops *gate.Ops, key string) table.ID {
	if ops.Keyless {
		return table.ID{}
	}
	return table.IDOf(key)
}

// grow adds so many local layers, and returns them.
func (t *Ticket) grow(n int) ([]limiter.Layer, error) {
	had := int(t.count)
	if had+n+len(t.remotes()) > limiter.MaxLayers {
		return nil, errTooMany
	}
	if had+n > limiter.FewLayers {
		if t.spill == nil {
			t.spill = new(spill)
		}
		if t.spill.many == nil {
			t.spill.many = append(make([]limiter.Layer, 0, 2*limiter.FewLayers), t.few[:had]...)
		}
		t.spill.many = append(t.spill.many, make([]limiter.Layer, n)...)
	}
	t.count += uint8(n)
	return t.layers()[had:], nil
}

func (t *Ticket) addRemote(b Backend, key string, cost int64, terms limiter.Terms) error {
	if int(t.count)+len(t.remotes()) == limiter.MaxLayers {
		return errTooMany
	}
	if t.spill == nil {
		t.spill = new(spill)
	}
	for i := range t.spill.remotes { // A back end also looks for that among its own.
		if other := &t.spill.remotes[i]; other.Key == key && misuse.Same(other.Gate, b.Gate) {
			return errSameLimit(other.check, t.Checks())
		}
	}
	// The caller may use the key's bytes again before the ticket is settled.
	r := remote{Check: Check{b.Gate, strings.Clone(key), cost}, backend: b, check: t.Checks()}
	if terms&limiter.Fixed != 0 {
		r.fixed = cost
	}
	t.spill.remotes = append(t.spill.remotes, r)
	return nil
}
