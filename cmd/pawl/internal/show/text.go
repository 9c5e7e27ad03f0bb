package show

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
)

// Text writes a report for a terminal.
func Text(w io.Writer, r *replay.Report) error {
	var text strings.Builder
	fmt.Fprintln(&text, summary(r))
	for _, t := range append([]table{totals(r)}, details(r)...) {
		t.write(&text)
	}
	for _, note := range r.Notes {
		fmt.Fprint(&text, "\n", Plain(note), "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (t table) write(text *strings.Builder) {
	text.WriteByte('\n')
	if t.Title != "" {
		fmt.Fprintln(text, t.Title)
	}
	rows, widths := append([][]string{t.Head}, t.Rows...), make([]int, len(t.Head))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		var line string
		for i, cell := range row {
			if t.IsNumber(i) {
				line += fmt.Sprintf("  %*s", widths[i], cell)
			} else {
				line += fmt.Sprintf("  %-*s", widths[i], cell)
			}
		}
		fmt.Fprintln(text, strings.TrimRight(line, " "))
	}
}
