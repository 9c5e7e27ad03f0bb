package replay

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pawl/pawl/cmd/pawl/internal/logs"
)

// This file says where a result rests on a guess, and refuses one that would be nothing else.

const shownFields = 100

func counted(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// listed ends a message with the names of some fields.
func listed(fields []string) string {
	if fields == nil {
		return ""
	}
	if len(fields) > shownFields {
		fields = append(fields[:shownFields:shownFields], "and more")
	}
	return ". The fields are: " + strings.Join(fields, ", ")
}

// roles says what a request loses if it lacks an attribute, for those that a result cannot do without.
func (r *Replay) roles() map[string]string {
	roles := map[string]string{}
	for _, p := range r.players {
		for _, s := range p.settlements {
			roles[s.attribute] = "Their estimates stand"
		}
		for _, l := range p.rates() {
			for _, name := range attributesOf(l, nil, l.Cost) {
				roles[name] = "They cost 1"
			}
			for _, name := range attributesOf(l, l.Key, "") {
				roles[name] = "Where it is a key, they share one"
			}
		}
	}
	return roles
}

// checkAttributes wants some line to have each key, each cost, and each field that the user has named.
func (r *Replay) checkAttributes(findings *logs.Findings) error {
	roles := r.roles()
	for _, name := range r.attributes {
		switch {
		case findings.Lacking[name] < r.read:
		case r.fields[name] != "":
			return fmt.Errorf("no line has a value in the field %q, which -field names for %q%s", r.fields[name], name, listed(findings.Fields))
		case roles[name] != "":
			return fmt.Errorf("no line has a value for %q, which the limits need: name its field with -field %s=FIELD%s", name, name, listed(findings.Fields))
		}
	}
	return nil
}

func (r *Replay) notes(findings *logs.Findings) []string {
	notes, roles := []string{}, r.roles()
	noteIf := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	for _, name := range r.attributes {
		lacking := findings.Lacking[name]
		noteIf(lacking == r.read, "No request has the attribute %q, so only a condition on its absence is met.", name)
		noteIf(lacking > 0 && roles[name] != "", "Requests without %q: %s. %s.", name, humanize.Comma(lacking), roles[name])
	}
	for _, p := range r.players {
		for _, l := range p.Limits {
			noteIf(l.InFlight > 0, "The limit %q of %s is on work in flight, which a log does not show. It is left out.", l.Name, p.Name)
		}
		noteIf(p.full > 0, "%s refused %s as a limit had no room for more keys, as a server would by default.", p.Name, counted(p.full, "request"))
	}
	first := findings.FirstSpanning
	noteIf(findings.Spanning > 0, "Rows with a quoted value of several lines, as a stray quote makes one: %d, the first at line %d of %s.",
		findings.Spanning, first.Line, r.logs[first.Log])
	noteIf(findings.AddressLists > 0, "Requests with a list of addresses, of which the first is taken for the client: %s.", humanize.Comma(findings.AddressLists))
	noteIf(r.report.From.Year() == 1970, "The log begins in 1970, as its numbers are read as Unix time. "+
		"If they are a spreadsheet's days, format the column as a date and time. If they are durations, name the time with -field time=FIELD.")
	noteIf(findings.Zoneless, "Times without a zone are taken for UTC.")
	noteIf(findings.Coarse, "Times without seconds put all requests of a minute at its start, so a limit may refuse more of them than it would have.")
	return notes
}
