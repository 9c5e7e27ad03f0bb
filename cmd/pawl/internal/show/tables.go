// Package show writes the report of a replay as text, as JSON, or as a page.
package show

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
)

// longestCell is in characters.
const longestCell = 120

// table is what the text and the page have in common. Its columns of text come first, and then so many of numbers.
type table struct {
	Title   string
	Head    []string
	Rows    [][]string
	Numbers int
}

// IsNumber reports whether a column has numbers.
func (t table) IsNumber(column int) bool { return column >= len(t.Head)-t.Numbers }

// Plain escapes all that could move a cursor, change the direction of text, or not be seen.
func Plain(text string) string {
	var plain strings.Builder
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(r)):
			fmt.Fprintf(&plain, `\x%02x`, text[i])
		case unicode.IsPrint(r):
			plain.WriteRune(r)
		default:
			plain.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return plain.String()
}

func cell(text string) string {
	if runes := []rune(Plain(text)); len(runes) > longestCell {
		return string(runes[:longestCell]) + "…"
	}
	return Plain(text)
}

func requests(n int64) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), "request", "")
}

func share(part, whole int64) string {
	percent := 100 * float64(part) / float64(max(whole, 1))
	if part > 0 && percent < 0.1 {
		return "<0.1%"
	}
	return fmt.Sprintf("%.1f%%", percent)
}

func summary(r *replay.Report) string {
	return fmt.Sprintf("%s in %s, from %s to %s UTC", requests(r.Requests), cell(r.Log), r.From.Format(time.DateTime), r.To.Format(time.DateTime))
}

// reading says how the logs were read.
func reading(r *replay.Report) string {
	var sources []string
	for _, attribute := range slices.Sorted(maps.Keys(r.Fields)) {
		if fields := strings.Join(r.Fields[attribute], " or "); fields != attribute {
			sources = append(sources, attribute+" from "+fields)
		}
	}
	if sources == nil {
		return "Format: " + r.Format
	}
	return Plain("Format: " + r.Format + ", with " + english.WordSeries(sources, "and"))
}

func totals(r *replay.Report) table {
	t := table{Head: []string{"Rules", "Admitted", "Refused", "Share"}, Numbers: 3}
	add := func(result *replay.Result) {
		t.Rows = append(t.Rows, []string{cell(result.Rules), humanize.Comma(result.Admitted), humanize.Comma(result.Refused), share(result.Refused, r.Requests)})
	}
	add(&r.Result)
	if r.Against != nil {
		add(&r.Against.Result)
	}
	return t
}

// details returns the tables that have rows.
func details(r *replay.Report) (tables []table) {
	if a := r.Against; a != nil {
		tables = append(tables,
			keys(fmt.Sprintf("Refused only by %s: %s", cell(r.Rules), requests(a.NewlyRefused.Requests)), a.NewlyRefused.Keys),
			keys(fmt.Sprintf("Refused only by %s: %s", cell(a.Rules), requests(a.NewlyAdmitted.Requests)), a.NewlyAdmitted.Keys),
			limits("Limits of "+cell(r.Rules), r.Limits), limits("Limits of "+cell(a.Rules), a.Limits))
	} else {
		tables = append(tables, limits("Limits", r.Limits))
	}
	minutes := table{Title: "Worst minutes", Head: []string{"Minute (UTC)", "Requests", "Refused", "Share"}, Numbers: 3}
	for _, m := range r.WorstMinutes {
		minutes.Rows = append(minutes.Rows, []string{m.Start.Format("2006-01-02 15:04"), humanize.Comma(m.Requests), humanize.Comma(m.Refused), share(m.Refused, m.Requests)})
	}
	unreadable := table{Title: fmt.Sprintf("Unreadable lines, left out: %s", humanize.Comma(int64(r.Unreadable))), Head: []string{"Line", "Why", "Text"}}
	for _, l := range r.UnreadableLines {
		unreadable.Rows = append(unreadable.Rows, []string{fmt.Sprint(cell(l.Log), ":", l.Line), Plain(l.Reason), cell(l.Text)})
	}
	return slices.DeleteFunc(append(tables, keys("Keys hit hardest", r.Keys), minutes, unreadable), func(t table) bool { return t.Rows == nil })
}

func limits(title string, all []replay.Limit) table {
	t := table{Title: title, Head: []string{"Limit", "Requests", "Admitted", "Refused", "Share"}, Numbers: 4}
	for _, l := range all {
		name := cell(l.Name)
		if l.Shadow {
			name += " (shadow)"
		}
		t.Rows = append(t.Rows, []string{name, humanize.Comma(l.Requests), humanize.Comma(l.Admitted), humanize.Comma(l.Refused), share(l.Refused, l.Requests)})
	}
	return t
}

func keys(title string, all []replay.Key) table {
	t := table{Title: title, Head: []string{"Limit", "Key", "Refused"}, Numbers: 1}
	for _, k := range all {
		count := humanize.Comma(k.Refused)
		if k.AtMost > k.Refused {
			count += " to " + humanize.Comma(k.AtMost)
		}
		t.Rows = append(t.Rows, []string{cell(k.Limit), cmp.Or(cell(k.Key), "(none)"), count})
	}
	return t
}
