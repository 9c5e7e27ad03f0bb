package layers

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/table"
)

// Joint is a list of layers that lacks only the request's key and cost.
type Joint struct {
	// parts has no joint: its parts stand in its place.
	parts []gate.Part
	// observed has the parts that have an observer, as they were given.
	observed []gate.Part
	limits   int
	// isLocal is set if the parts are different limiters and tables. The joint is then a limiter.Gate.
	isLocal bool
}

// Add adds a part to a joint that is being made. Cost and exclusive are as in pawl.Part.
func (j *Joint) Add(ops gate.Ops, cost int64, exclusive bool) error {
	if ops.Hooks.Observe != nil {
		j.observed = append(j.observed, gate.Part{Ops: ops, Cost: cost})
	}
	whole := gate.Part{Ops: ops, Cost: cost}
	if cost != 0 {
		whole.Terms |= limiter.Fixed
	}
	if ops.Keyless && !exclusive {
		whole.Terms |= limiter.Shared
	}
	if ops.Parts == nil {
		return j.add(whole)
	}
	for _, p := range ops.Parts {
		p.Ops.Hooks = limiter.Hooks{Key: p.Ops.Hooks.Key}.Inside(limiter.Hooks{Key: ops.Hooks.Key})
		p.Cost, p.Terms = cmp.Or(p.Cost, cost), p.Terms|whole.Terms
		if err := j.add(p); err != nil {
			return err
		}
	}
	return nil
}

func (j *Joint) add(p gate.Part) error {
	j.isLocal = (j.isLocal || j.parts == nil) && p.Ops.Store != nil
	j.limits++
	if p.Ops.Book != nil {
		j.limits += p.Ops.Book.Layers() - 1
	}
	if p.Ops.Store != nil {
		limiter.Start(p.Ops.Store) // It refuses a zero limiter.
	}
	for i := range j.parts {
		other := &j.parts[i].Ops
		switch {
		case !misuse.Same(other.Bare, p.Ops.Bare) && (p.Ops.Store == nil || other.Store == nil || !limiter.SameStore(other.Store, p.Ops.Store)):
		case other.Keyless || other.Hooks.Key == nil && p.Ops.Hooks.Key == nil:
			return fmt.Errorf("%w joint: it repeats a limiter", misuse.ErrInvalid)
		default:
			j.isLocal = false // Each request must be checked for the same key twice.
		}
	}
	if j.limits > limiter.MaxLayers {
		return errTooMany
	}
	j.parts = append(j.parts, p)
	return nil
}

func (j *Joint) mustBeMade() {
	if j.parts == nil {
		panic("pawl: the zero Joint is not usable: make one with pawl.Join")
	}
}

// Describe fills in the joint's part of its ops.
func (j *Joint) Describe(ops *gate.Ops) {
	j.mustBeMade()
	ops.Parts = j.parts
	if j.observed != nil {
		ops.Hooks.Observe = j.observe
	}
	if j.isLocal {
		ops.Local = j
		return
	}
	ops.Adapt = func(bare any) line.Asking {
		var parts line.Compound
		connect(&parts, &gate.Ops{Parts: j.parts})
		return asking(parts, func(key string, cost int64) (*Ticket, error) {
			t := new(Ticket)
			return t, t.Add(&gate.Ops{Bare: bare, Parts: j.parts}, key, cost)
		})
	}
}

// storage is inlined, so its result lies on the caller's stack. Most joints have few parts, and need not clear room for more.
func (j *Joint) storage() []limiter.Layer {
	if len(j.parts) <= 3 {
		return make([]limiter.Layer, 3)
	}
	return make([]limiter.Layer, limiter.FewLayers)
}

// layers returns those of a request to a local joint, in storage if they fit. It may run the user's code.
func (j *Joint) layers(storage []limiter.Layer, key string, cost int64) []limiter.Layer {
	if len(storage) < len(j.parts) {
		storage = make([]limiter.Layer, len(j.parts))
	}
	for i := range j.parts {
		p, l := &j.parts[i], &storage[i]
		l.Store, l.Cost, l.Terms = p.Ops.Store, limiter.PartCost(p.Cost, cost), p.Terms
		if !p.Ops.Keyless {
			l.Key = table.IDOf(p.Ops.Hooks.KeyFor(key))
		}
	}
	return storage[:len(j.parts)]
}

// Decide fills in d. The verb is Take or Reserve.
func (j *Joint) Decide(ctx context.Context, verb limiter.Verb, r limiter.Request, d *limiter.Decision) (b *limiter.Booking, err error) {
	if j.isLocal {
		b = book(ctx, j.layers(j.storage(), r.Key, r.Tokens()), &limiter.Question{Verb: verb, MaxWait: r.MaxWait}, d)
	} else {
		b, err = j.decideAny(ctx, verb, &r, d)
	}
	if j.observed != nil {
		j.observe(ctx, r, *d, err)
	}
	return b, err
}

// book decides on local limiters, which can book ahead.
func book(ctx context.Context, layers []limiter.Layer, q *limiter.Question, d *limiter.Decision) *limiter.Booking {
	a := limiter.Decide(layers, q)
	limiter.Fold(layers, d)
	d.Delay = a.Delay
	if !a.Allowed {
		layers[a.Slowest].Blame(ctx, d.RetryAfter)
	}
	return a.Booking
}

func (j *Joint) decideAny(ctx context.Context, verb limiter.Verb, r *limiter.Request, d *limiter.Decision) (*limiter.Booking, error) {
	j.mustBeMade()
	var t Ticket
	if err := t.Add(&gate.Ops{Parts: j.parts}, r.Key, r.Cost); err != nil {
		return nil, err
	}
	if t.remotes() == nil && !hasQuota(t.layers()) {
		return book(ctx, t.layers(), &limiter.Question{Verb: verb, MaxWait: r.MaxWait}, d), nil
	}
	refuser, err := t.Decide(ctx, nil, d)
	if refuser >= 0 {
		t.blame(ctx, d, false)
	}
	return nil, err
}

// Try is as in limiter.Gate.
func (j *Joint) Try(key string, cost int64) (d limiter.Decision) {
	if layers := j.layers(j.storage(), key, cost); limiter.Try(layers, false) {
		limiter.Fold(layers, &d)
	}
	return d
}

// Layers is as in limiter.Gate.
func (j *Joint) Layers(storage []limiter.Layer, key string, cost int64) []limiter.Layer {
	clear(storage)
	return j.layers(storage, key, cost)
}

// Limits is as in limiter.Gate.
func (j *Joint) Limits(key string) line.Limits { return limiter.LimitsOf(j.layers(nil, key, 1), 1) }

func (j *Joint) observe(ctx context.Context, r limiter.Request, d limiter.Decision, err error) {
	for i := range j.observed {
		p := &j.observed[i]
		p.Ops.Hooks.Tell(ctx, limiter.Request{Key: r.Key, Cost: cmp.Or(p.Cost, r.Cost), MaxWait: r.MaxWait}, d, err)
	}
}
