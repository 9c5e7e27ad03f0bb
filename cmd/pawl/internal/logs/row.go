package logs

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pawl/pawl/pipeline"
)

// So many fields are remembered, if their names are no longer.
const mostFields, longestName = 4096, 256

// field is a name in a log, and what its value gives.
type field struct {
	name string
	uses []use
	// isOfRequest is set if only the line of a request would have the field.
	isOfRequest bool
	// format is as in jsonFormats.
	format string
	seen   bool
}

// use is an attribute that a field gives, unless the line has a field of a lower rank for it.
type use struct {
	slot, rank int
	part       func(string) string
	hasGiven   bool
}

// slot is an attribute, the time or the date.
type slot struct {
	name string
	// ranks has the place of each of the spellings, by its folded name.
	spellings []spelling
	ranks     map[string]int
	// raw is the value in the present line, which from has given.
	raw     string
	from    *use
	lacking int64
}

// row gathers the attributes of one line after another. Its slots are the attributes, the time and the date.
type row struct {
	slots  []slot
	values []string
	fields map[string]*field
	// ofRequests has folded names: see field.isOfRequest.
	ofRequests   map[string]bool
	addressLists int64
}

func newRow(attributes []string, chosen map[string]string) *row {
	r := &row{values: make([]string, len(attributes)), fields: map[string]*field{}, ofRequests: map[string]bool{}}
	for _, name := range append(slices.Clip(attributes), "time", "date") {
		s := slot{name: name, spellings: spellingsOf(cmp.Or(chosen[name], name)), ranks: map[string]int{}}
		if own := chosen[name]; own != "" { // It may be an attribute's name too, but a field of that name comes first.
			s.spellings = append([]spelling{{own, partOf(name, own)}}, s.spellings...)
		}
		for rank, spelling := range slices.Backward(s.spellings) {
			s.ranks[fold(spelling.name)] = rank
		}
		r.slots = append(r.slots, s)
	}
	for _, name := range []string{"client", "method", "path", "status"} {
		for _, s := range spellingsOf(name) {
			r.ofRequests[fold(s.name)] = true
		}
	}
	return r
}

// partOf returns what an attribute usually takes of a field, or nil for all of it.
func partOf(attribute, field string) func(string) string {
	for _, s := range spellingsOf(attribute) {
		if fold(s.name) == fold(field) {
			return s.part
		}
	}
	return nil
}

func (r *row) timeSlot() int { return len(r.values) }

// field returns the one of that name.
func (r *row) field(name string) *field {
	f := r.fields[name]
	if f == nil {
		f = r.newField(strings.Clone(name))
		if len(r.fields) < mostFields && len(name) <= longestName {
			r.fields[f.name] = f
		}
	}
	return f
}

func (r *row) newField(name string) *field {
	folded := fold(name)
	f := &field{name: name, isOfRequest: r.ofRequests[folded], format: jsonFormats[name]}
	for i := range r.slots {
		s := &r.slots[i]
		if rank, ok := s.ranks[folded]; ok {
			u := use{slot: i, rank: 2 * rank, part: s.spellings[rank].part}
			if !strings.EqualFold(strings.TrimSpace(name), s.spellings[rank].name) {
				u.rank++ // Of time and _time, the first is meant.
			}
			f.uses, f.isOfRequest = append(f.uses, u), f.isOfRequest || i < r.timeSlot()
		}
	}
	return f
}

func (r *row) isTimeName(name string) bool {
	_, ok := r.slots[r.timeSlot()].ranks[fold(name)]
	return ok
}

// begin starts a line.
func (r *row) begin() {
	for i := range r.slots {
		r.slots[i].raw, r.slots[i].from = "", nil
	}
}

func (r *row) set(f *field, value string) {
	f.seen = true
	for i := range f.uses {
		if u, s := &f.uses[i], &r.slots[f.uses[i].slot]; s.from == nil || u.rank < s.from.rank {
			s.raw, s.from = value, u
		}
	}
}

// time returns the text of the line's time, with its date if that is a field of its own.
func (r *row) time(isUTC bool) string {
	clock, date := strings.TrimSpace(r.slots[r.timeSlot()].raw), r.slots[r.timeSlot()+1].raw
	if date == "" || strings.IndexByte(clock[:min(len(clock), len("09:"))], ':') < 0 {
		return clock
	}
	if isUTC {
		clock += "Z"
	}
	return strings.TrimSpace(date) + " " + clock
}

// finish returns the attributes of a line that is a request.
func (r *row) finish() []string {
	for i := range r.values {
		s := &r.slots[i]
		value := s.raw
		if value != "" && s.from.part != nil {
			value = s.from.part(value)
		}
		switch {
		case value == "" || value == "-":
			r.values[i] = ""
			s.lacking++
			continue
		case s.name == "path":
			value = pathOf(value)
		case s.name == "client":
			if first, _, isList := strings.Cut(value, ","); isList && pipeline.ParseAddress(first).IsValid() {
				value = first
				r.addressLists++
			}
		}
		r.values[i], s.from.hasGiven = value, true
	}
	r.slots[r.timeSlot()].from.hasGiven = true
	return r.values
}

func (r *row) describe(findings *Findings) {
	findings.Sources, findings.Lacking, findings.AddressLists = map[string][]string{}, map[string]int64{}, r.addressLists
	for _, f := range r.fields {
		if f.seen && strings.TrimSpace(f.name) != "" {
			findings.Fields = append(findings.Fields, f.name)
		}
	}
	slices.Sort(findings.Fields)
	for _, name := range findings.Fields {
		for _, u := range r.fields[name].uses {
			if attribute := r.slots[u.slot].name; u.hasGiven {
				findings.Sources[attribute] = append(findings.Sources[attribute], name)
			}
		}
	}
	for _, s := range r.slots[:r.timeSlot()] {
		findings.Lacking[s.name] = s.lacking
	}
}
