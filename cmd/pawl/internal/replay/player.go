package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/rules"
)

// player is one set of rules.
type player struct {
	Rules
	set         *rules.Set
	request     request
	settlements []settlement
	limits      map[string]*Limit
	keys        refusedKeys
	minutes     worstMinutes
	// refuser and key are of the latest request.
	refuser, key string
	// full counts the requests that were refused for want of room for their key.
	admitted, refused, full int64
}

// request is a line as one set of rules sees it: only the attributes that those use.
type request struct {
	names []string
	// places has the index of each name's value.
	places []int
	values []string
}

func (r *request) Attribute(name string) string {
	if i := slices.Index(r.names, name); i >= 0 {
		return r.values[r.places[i]]
	}
	return ""
}

// settlement is a limit, and where its true cost is among a line's values.
type settlement struct {
	limit, attribute string
	place            int
	// actual is that of the present line, or -1 if it has none.
	actual int64
}

// newPlayer is given the true costs of its limits. placeOf returns where an attribute is to be among a line's values.
func newPlayer(r Rules, trueCosts map[string]string, placeOf func(attribute string) int) *player {
	p := &player{Rules: r, request: request{names: r.Attributes()}, limits: map[string]*Limit{}, keys: refusedKeys{}}
	for _, name := range p.request.names {
		p.request.places = append(p.request.places, placeOf(name))
	}
	for _, limit := range slices.Sorted(maps.Keys(trueCosts)) {
		p.settlements = append(p.settlements, settlement{limit: limit, attribute: trueCosts[limit], place: placeOf(trueCosts[limit])})
	}
	for _, l := range p.Limits {
		name := strings.TrimSpace(l.Name)
		p.limits[name] = &Limit{Name: name, Shadow: l.Shadow}
	}
	return p
}

func (p *player) start(at time.Time) (err error) {
	p.set, err = rules.New(p.Config, rules.Options{NewGate: func(_ string, policy pawl.Policy) (pawl.Gate, error) {
		keys, err := pawl.NewKeyed[string](policy, pawl.KeysStartAt(at))
		return pawl.KeyedGate(keys), err
	}})
	return err
}

// play counts nothing if it fails. Its error wraps [pawl.ErrInvalid] if that is the line's fault.
func (p *player) play(at time.Time, values []string) (err error) {
	for i := range p.settlements {
		s := &p.settlements[i]
		s.actual = -1
		if text := strings.TrimSpace(values[s.place]); text != "" {
			s.actual, err = pipeline.ParseCost(text)
		}
		if err != nil {
			return fmt.Errorf("%w: the true cost in its attribute %q: %w", pipeline.ErrMalformed, s.attribute, err)
		}
	}
	p.request.values = values
	v, err := p.set.DecideAt(context.Background(), at, &p.request)
	if err != nil {
		return err
	}
	p.count(&v)
	for _, s := range p.settlements {
		if v.Allowed && s.actual >= 0 && err == nil {
			err = v.Settle(context.Background(), s.limit, s.actual)
		}
	}
	return err
}

func (p *player) count(v *rules.Verdict) {
	p.refuser, p.key = v.Refuser, v.Key
	switch {
	case v.Allowed:
		p.admitted++
	case v.Full:
		p.full++
		fallthrough
	default:
		p.refused++
	}
	var d pawl.Decision
	for i := range v.Len() {
		claim := v.Describe(i, &d)
		if claim == nil {
			continue
		}
		l := p.limits[claim.Limit.Name]
		l.Requests++
		switch {
		case v.Allowed && d.Allowed:
			l.Admitted++
		case v.Allowed || l.Name == v.Refuser:
			l.Refused++
			p.keys.add(l.Name, claim.Key)
		}
	}
}

func (p *player) result(fields map[string]string) Result {
	r := Result{p.Name, p.admitted, p.refused, []Limit{}, p.keys.top(p.Limits, fields), append([]Step{}, p.minutes.end()...)}
	for _, l := range p.rates() {
		r.Limits = append(r.Limits, *p.limits[strings.TrimSpace(l.Name)])
	}
	return r
}
