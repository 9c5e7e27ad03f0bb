package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

// request is the attributes of one decision, each of which is asked for once. It is reused.
type request struct {
	source pawl.Attributes
	// several is the source again, if that can have several values for an attribute.
	several pipeline.Readings
	// now is the zero Time until the present is needed, unless the caller has given a time.
	now time.Time
	// err is the first fault of a value.
	err error
	// values is by attribute.id. Those with an older serial are of earlier requests.
	values []value
	serial uint64
	// keyBytes has those of keys that are made of several values. It only grows, so the keys that it has given out never change.
	keyBytes strings.Builder

	// The rest is scratch space.
	found  []int32
	given  [4]string
	keys   []string
	terms  []*terms
	claims []pipeline.Claim
}

type value struct {
	serial uint64
	// readings has at least one.
	readings []reading
}

// keyBlock is the bytes that one allocation has for keys.
const keyBlock = 1024

var requests = sync.Pool{New: func() any { return new(request) }}

// newRequest returns one that must be recycled.
func (b *book) newRequest(source pawl.Attributes, now time.Time) *request {
	r := requests.Get().(*request)
	switch s := source.(type) {
	case nil:
		source = Attributes(nil)
	case Attributes:
	case pipeline.Readings:
		r.several = s
	}
	r.source, r.now, r.err = source, now, nil
	r.serial++
	if len(r.values) < len(b.attributes) {
		r.values = make([]value, len(b.attributes))
	}
	return r
}

func (r *request) recycle() {
	r.source, r.several = nil, nil
	requests.Put(r)
}

func (r *request) time() time.Time {
	if r.now.IsZero() {
		r.now = time.Now()
	}
	return r.now
}

func (r *request) readings(a *attribute) []reading {
	if v := &r.values[a.id]; v.serial == r.serial {
		return v.readings
	}
	return r.read(a)
}

// read asks the source for an attribute. A clean value has one reading, which is filled in where it lies.
func (r *request) read(a *attribute) []reading {
	v, given := &r.values[a.id], r.given[:1]
	if r.several == nil {
		given[0] = r.source.Attribute(a.source)
	} else {
		given = r.several.AppendReadings(given[:0], a.source)
	}
	v.serial = r.serial
	if len(given) == 1 && len(v.readings) == 1 && a.isClean(given[0]) {
		only := &v.readings[0]
		only.text, only.loose, only.isParsed = given[0], given[0], false
	} else {
		v.readings = r.appendReadings(v.readings[:0], a, given)
	}
	return v.readings
}

func (r *request) appendReadings(readings []reading, a *attribute, values []string) []reading {
	for _, given := range values {
		var err error
		readings, err = a.appendReadings(readings, given)
		if len(readings) > pipeline.MostReadings {
			err = fmt.Errorf("%w: it has over %d values for %s", pipeline.ErrMalformed, pipeline.MostReadings, a.name)
		}
		if err != nil {
			r.err = cmp.Or(r.err, err)
			break
		}
	}
	if len(readings) == 0 {
		return append(readings, reading{})
	}
	return readings
}

// keyReadings returns those that each make a key. All spellings of a path make one.
func (r *request) keyReadings(a *attribute) []reading {
	readings := r.readings(a)
	if a.kind == pathKind {
		return readings[:1]
	}
	return readings
}

// keyPart leaves out what a client could vary to get another key.
func (a *attribute) keyPart(r *reading) string {
	switch a.kind {
	case pathKind:
		return withoutFinalSlash(r.loose)
	case clientKind:
		return a.prefixes.Key(r.loose)
	default:
		return r.loose
	}
}

// keysAt returns the request's keys at a limit: one for each choice among the readings of its attributes. They last until the next call.
func (r *request) keysAt(l *limit) []string {
	if len(l.key) == 1 {
		if readings := r.readings(l.key[0]); len(readings) == 1 {
			r.keys = append(r.keys[:0], l.key[0].keyPart(&readings[0]))
			return r.keys
		}
	}
	choices := 1
	for _, a := range l.key {
		choices = min(choices*len(r.keyReadings(a)), pipeline.MostReadings+1)
	}
	if choices > pipeline.MostReadings {
		r.err = cmp.Or(r.err, fmt.Errorf("%w: it has over %d keys at the limit %q", pipeline.ErrMalformed, pipeline.MostReadings, l.name))
	}
	r.keys = r.keys[:0]
	for choice := range choices {
		if key := r.key(l.key, choice); choice == 0 || !slices.Contains(r.keys, key) {
			r.keys = append(r.keys, key)
		}
	}
	return r.keys
}

// key joins several values by '|', and escapes that within them. The digits of choice pick their readings.
func (r *request) key(attributes []*attribute, choice int) string {
	switch len(attributes) {
	case 0:
		return ""
	case 1:
		return attributes[0].keyPart(&r.readings(attributes[0])[choice])
	}
	parts, size := make([]string, 0, 4), 0
	for _, a := range attributes {
		readings := r.keyReadings(a)
		part := keyEscapes.Replace(a.keyPart(&readings[choice%len(readings)]))
		parts, size, choice = append(parts, part), size+len(part)+1, choice/len(readings)
	}
	if r.keyBytes.Cap()-r.keyBytes.Len() < size {
		r.keyBytes.Reset()
		r.keyBytes.Grow(max(size, keyBlock))
	}
	start := r.keyBytes.Len()
	for i, part := range parts {
		if i > 0 {
			r.keyBytes.WriteByte('|')
		}
		r.keyBytes.WriteString(part)
	}
	return r.keyBytes.String()[start:]
}

var keyEscapes = strings.NewReplacer(`\`, `\\`, `|`, `\|`)

// costAt returns the greatest that the request can be read to have at a limit.
func (r *request) costAt(l *limit) (cost int64, _ error) {
	if l.cost == nil {
		return l.fixedCost, nil
	}
	for _, reading := range r.readings(l.cost) {
		own, err := pipeline.ParseCost(reading.loose)
		if err != nil {
			return 0, fmt.Errorf("%w: the cost in its attribute %q: %w", pipeline.ErrMalformed, l.cost.name, err)
		}
		cost = max(cost, own, 1)
	}
	return cost, nil
}
