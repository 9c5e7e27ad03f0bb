package layers

import (
	"unsafe"

	"github.com/pawl/pawl/internal/limiter"
)

// Hidden gives the type that embeds it a Ticket, and no exported method or field.
type Hidden struct{ ticket Ticket }

func (h *Hidden) hidden() *Ticket { return &h.ticket }

// Of returns the Ticket of a pawl.Ticket.
func Of(t interface{ hidden() *Ticket }) *Ticket { return t.hidden() }

// Kept is a Ticket that has been decided, without its spare room. A request's context has one, so each byte is allocated.
type Kept struct {
	// first begins the local layers, unless they have spilled or there is none.
	first *limiter.Layer
	summary
}

// Keep returns a copy that shares the ticket's settlements.
func (t *Ticket) Keep() Kept {
	k := Kept{summary: t.summary}
	if t.count <= limiter.FewLayers {
		layers := make([]limiter.Layer, t.count) // slices.Clone takes twice as long.
		copy(layers, t.few[:])
		k.first = unsafe.SliceData(layers)
	}
	return k
}

// Checks returns the number of checks.
func (k *Kept) Checks() int { return int(k.checks) }

// Restore makes t a copy of the ticket that was kept.
func (k *Kept) Restore(t *Ticket) {
	t.summary = k.summary
	if k.count <= limiter.FewLayers {
		copy(t.few[:], unsafe.Slice(k.first, k.count))
	}
}
