package replay

import (
	"context"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/rules"
)

// player is one set of rules.
type player struct {
	Rules
	set     *rules.Set
	limits  map[string]*Limit
	keys    refusedKeys
	minutes worstMinutes
	// refuser and key are of the latest request.
	refuser, key      string
	admitted, refused int64
}

func (p *player) start(at time.Time) (err error) {
	p.limits = map[string]*Limit{}
	for _, l := range p.Limits {
		p.limits[l.Name] = &Limit{Name: l.Name, Shadow: l.Shadow}
	}
	p.set, err = rules.New(p.Config, rules.Options{NewGate: func(_ string, policy pawl.Policy) (pawl.Gate, error) {
		keys, err := pawl.NewKeyed[string](policy, pawl.KeysStartAt(at))
		return pawl.KeyedGate(keys), err
	}})
	return err
}

func (p *player) play(at time.Time, r *request) error {
	v, err := p.set.DecideAt(context.Background(), at, r)
	if err != nil {
		return err
	}
	p.refuser, p.key = v.Refuser, v.Key
	if v.Allowed {
		p.admitted++
	} else {
		p.refused++
	}
	for o := range v.Outcomes {
		l := p.limits[o.Name]
		l.Requests++
		switch {
		case v.Allowed && o.Allowed:
			l.Admitted++
		case v.Allowed || o.Name == v.Refuser:
			l.Refused++
			p.keys.add(o.Name, o.Key)
		}
	}
	return nil
}

func (p *player) result() Result {
	r := Result{p.Name, p.admitted, p.refused, []Limit{}, p.keys.top(), append([]Step{}, p.minutes.end()...)}
	for _, l := range p.Limits {
		if l.InFlight == 0 {
			r.Limits = append(r.Limits, *p.limits[l.Name])
		}
	}
	return r
}
