package layers

import (
	"cmp"
	"context"

	"github.com/pawl/pawl/internal/gate"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/line"
	"github.com/pawl/pawl/internal/table"
)

// Part is one gate of a Joint. Cost and Exclusive are as in pawl.Part.
type Part struct {
	Ops       gate.Ops
	Cost      int64
	Exclusive bool

	terms limiter.Terms
}

// Joint is a list of layers that lacks only the request's key and cost. It is a limiter.Gate.
type Joint struct {
	parts []Part
	// rekeys is set if a wrapper changes a part's key.
	rekeys bool
	// Observe tells the observers of all parts. It is nil if there is none.
	Observe func(context.Context, limiter.Request, limiter.Decision, error)
}

// Init makes a zero Joint that of some different local limiters. It keeps the slice.
func (j *Joint) Init(parts []Part) {
	j.parts = parts
	for i := range parts {
		p := &parts[i]
		limiter.Start(p.Ops.Store) // It refuses a zero limiter.
		if p.Cost != 0 {
			p.terms |= limiter.Fixed
		}
		if p.Ops.Keyless && !p.Exclusive {
			p.terms |= limiter.Shared
		}
		j.rekeys = j.rekeys || p.Ops.Hooks.Key != nil
		if p.Ops.Hooks.Observe != nil {
			j.Observe = j.observeParts
		}
	}
}

func (j *Joint) mustBeMade() {
	if j.parts == nil {
		panic("pawl: the zero Joint is not usable: make one with pawl.Join")
	}
}

// layers returns those of a request, in storage if they fit. It may run the user's code.
func (j *Joint) layers(storage []limiter.Layer, key string, cost int64) []limiter.Layer {
	j.mustBeMade()
	if len(storage) < len(j.parts) {
		storage = make([]limiter.Layer, len(j.parts))
	}
	for i := range j.parts {
		p, l := &j.parts[i], &storage[i]
		l.Store, l.Cost, l.Terms = p.Ops.Store, limiter.PartCost(p.Cost, cost), p.terms
		if !p.Ops.Keyless {
			l.Key = table.IDOf(p.Ops.Hooks.KeyFor(key))
		}
	}
	return storage[:len(j.parts)]
}

// Decide fills in d. The verb is Take or Reserve.
func (j *Joint) Decide(ctx context.Context, verb limiter.Verb, r limiter.Request, d *limiter.Decision) *limiter.Booking {
	var storage [limiter.FewLayers]limiter.Layer
	layers := j.layers(storage[:], r.Key, r.Tokens())
	a := limiter.Decide(layers, &limiter.Question{Verb: verb, MaxWait: r.MaxWait})
	limiter.Fold(layers, d)
	d.Delay = a.Delay
	if !a.Allowed {
		limiter.TellCause(ctx, layers[a.Slowest].Store, layers[a.Slowest].Key, d.RetryAfter)
	}
	if j.Observe != nil {
		j.Observe(ctx, r, *d, nil)
	}
	return a.Booking
}

// Adjust charges a positive n, or refunds a negative one, at the parts that charge a request's own cost.
func (j *Joint) Adjust(key string, n int64) {
	for _, l := range j.layers(nil, key, 1) {
		if l.FixedCost() == 0 {
			_ = l.Store.Adjust(l.Key, n) // A local limiter gives no error.
		}
	}
}

// Try is as in limiter.Gate.
func (j *Joint) Try(key string, cost int64) (d limiter.Decision) {
	var storage [limiter.FewLayers]limiter.Layer
	if layers := j.layers(storage[:], key, cost); limiter.Try(layers, false) {
		limiter.Fold(layers, &d)
	}
	return d
}

// Taker is as in limiter.Gate.
func (j *Joint) Taker() func(string, int64) bool {
	j.mustBeMade()
	if j.rekeys {
		return nil
	}
	return func(key string, cost int64) bool { return j.Try(key, cost).Allowed }
}

// Limits is as in limiter.Gate.
func (j *Joint) Limits(key string) line.Limits { return limiter.LimitsOf(j.layers(nil, key, 1)) }

func (j *Joint) observeParts(ctx context.Context, r limiter.Request, d limiter.Decision, err error) {
	for i := range j.parts {
		p := &j.parts[i]
		p.Ops.Hooks.Tell(ctx, limiter.Request{Key: r.Key, Cost: cmp.Or(p.Cost, r.Cost), MaxWait: r.MaxWait}, d, err)
	}
}
