// Package show writes the report of a replay as text, as JSON, or as a page.
package show

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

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

// number groups the digits.
func number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func share(part, whole int64) string {
	percent := 100 * float64(part) / float64(max(whole, 1))
	if part > 0 && percent < 0.1 {
		return "<0.1%"
	}
	return fmt.Sprintf("%.1f%%", percent)
}

func summary(r *replay.Report) string {
	return fmt.Sprintf("%s requests in %s (%s), from %s to %s UTC", number(r.Requests), cell(r.Log), r.Format, r.From.Format(time.DateTime), r.To.Format(time.DateTime))
}

func totals(r *replay.Report) table {
	t := table{Head: []string{"Rules", "Admitted", "Refused", "Share"}, Numbers: 3}
	add := func(result *replay.Result) {
		t.Rows = append(t.Rows, []string{cell(result.Rules), number(result.Admitted), number(result.Refused), share(result.Refused, r.Requests)})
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
			keys(fmt.Sprintf("Refused only by %s: %s requests", cell(r.Rules), number(a.NewlyRefused.Requests)), a.NewlyRefused.Keys),
			keys(fmt.Sprintf("Refused only by %s: %s requests", cell(a.Rules), number(a.NewlyAdmitted.Requests)), a.NewlyAdmitted.Keys),
			limits("Limits of "+cell(r.Rules), r.Limits), limits("Limits of "+cell(a.Rules), a.Limits))
	} else {
		tables = append(tables, limits("Limits", r.Limits))
	}
	minutes := table{Title: "Worst minutes", Head: []string{"Minute (UTC)", "Requests", "Refused", "Share"}, Numbers: 3}
	for _, m := range r.WorstMinutes {
		minutes.Rows = append(minutes.Rows, []string{m.Start.Format("2006-01-02 15:04"), number(m.Requests), number(m.Refused), share(m.Refused, m.Requests)})
	}
	unreadable := table{Title: fmt.Sprintf("Unreadable lines, left out: %s", number(int64(r.Unreadable))), Head: []string{"Line", "Why", "Text"}}
	for _, l := range r.UnreadableLines {
		unreadable.Rows = append(unreadable.Rows, []string{strconv.Itoa(l.Line), Plain(l.Reason), cell(l.Text)})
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
		t.Rows = append(t.Rows, []string{name, number(l.Requests), number(l.Admitted), number(l.Refused), share(l.Refused, l.Requests)})
	}
	return t
}

func keys(title string, all []replay.Key) table {
	t := table{Title: title, Head: []string{"Limit", "Key", "Refused"}, Numbers: 1}
	for _, k := range all {
		count := number(k.Refused)
		if k.AtMost > k.Refused {
			count += " to " + number(k.AtMost)
		}
		t.Rows = append(t.Rows, []string{cell(k.Limit), cmp.Or(cell(k.Key), "(none)"), count})
	}
	return t
}
