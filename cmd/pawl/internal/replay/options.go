package replay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/rules"
)

// Options say what to replay, and how the logs are read.
type Options struct {
	// Rules has one set, or a second to compare it with.
	Rules []Rules
	// Fields and Settle have the values of the flags -field and -settle.
	Fields, Settle []string
	// Format may be nil.
	Format *logs.Format
}

// Rules is a Config and what to call it.
type Rules struct {
	Name string
	rules.Config
}

// rates returns the limits that a log can show.
func (r *Rules) rates() []rules.Limit {
	return slices.DeleteFunc(slices.Clone(r.Limits), func(l rules.Limit) bool { return l.InFlight > 0 })
}

// attributesOf returns the names of a key's attributes, or of a cost's, as the rules read them.
func attributesOf(l rules.Limit, key []string, cost string) []string {
	return rules.Config{Limits: []rules.Limit{{Name: l.Name, Policy: l.Policy, Key: key, Cost: cost}}}.Attributes()
}

// parseFields takes pairs of ATTRIBUTE=FIELD.
func parseFields(pairs, attributes []string) (map[string]string, error) {
	fields, known := map[string]string{}, append([]string{"time", "date"}, attributes...)
	for _, pair := range pairs {
		name, field, _ := strings.Cut(pair, "=")
		name, field = strings.TrimSpace(name), strings.TrimSpace(field)
		at := slices.IndexFunc(known, func(attribute string) bool { return strings.EqualFold(attribute, name) })
		switch {
		case field == "":
			return nil, fmt.Errorf("-field %q names no field, want ATTRIBUTE=FIELD, as in client=remote_ip", pair)
		case at < 0:
			return nil, fmt.Errorf("-field %q: the limits use no attribute %q, want one of %s before the =", pair, name, strings.Join(known, ", "))
		case fields[known[at]] != "":
			return nil, fmt.Errorf("-field names two for %q, want one", name)
		}
		fields[known[at]] = field
	}
	return fields, nil
}

// trueCosts returns, for each set of rules, the attribute with the true cost of each limit that is settled.
func trueCosts(values []string, sets []Rules) ([]map[string]string, error) {
	all := make([]map[string]string, len(sets))
	for i := range all {
		all[i] = map[string]string{}
	}
	for _, value := range values {
		name, attribute, isNamed := strings.Cut(value, "=")
		if !isNamed {
			name, attribute = "", name
		}
		name, attribute = strings.TrimSpace(name), strings.TrimSpace(attribute)
		var costs []string
		for i, set := range sets {
			for _, l := range set.rates() {
				limit, cost := strings.TrimSpace(l.Name), strings.Join(attributesOf(l, nil, l.Cost), "")
				isMeant := isNamed && (limit == name || cost != "" && cost == name) || !isNamed && (cost != "" || i == 0 && len(set.Limits) == 1)
				if !isMeant {
					continue
				}
				if all[i][limit] != "" {
					return nil, fmt.Errorf("-settle names two true costs for the limit %q, want one", limit)
				}
				all[i][limit], costs = attribute, append(costs, cost)
			}
		}
		slices.Sort(costs)
		switch {
		case attribute == "":
			return nil, fmt.Errorf("-settle %q names no attribute", value)
		case isNamed && costs == nil:
			return nil, fmt.Errorf("-settle %q: no limit has the name or the cost %q", value, name)
		case !isNamed && len(slices.Compact(costs)) != 1:
			return nil, fmt.Errorf("-settle %q does not say which limits, want NAME=%s with a limit's name or its cost's attribute", value, attribute)
		}
	}
	return all, nil
}
