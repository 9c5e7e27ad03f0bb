package show

import (
	"fmt"
	"io"
	"strings"

	pretty "github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
)

// Text writes a report for a terminal.
func Text(w io.Writer, r *replay.Report) error {
	paragraphs := []string{summary(r) + "\n" + reading(r)}
	for _, t := range append([]table{totals(r)}, details(r)...) {
		paragraphs = append(paragraphs, strings.TrimPrefix(t.Title+"\n"+t.render(), "\n"))
	}
	for _, note := range r.Notes {
		paragraphs = append(paragraphs, Plain(note))
	}
	_, err := fmt.Fprintln(w, strings.Join(paragraphs, "\n\n"))
	return err
}

func (t table) render() string {
	w := pretty.NewWriter()
	w.SetStyle(pretty.Style{Box: pretty.BoxStyle{PaddingLeft: "  "}})
	w.SuppressTrailingSpaces()
	var numbers []pretty.ColumnConfig
	for column := len(t.Head) - t.Numbers; column < len(t.Head); column++ {
		numbers = append(numbers, pretty.ColumnConfig{Number: column + 1, Align: text.AlignRight})
	}
	w.SetColumnConfigs(numbers)
	for _, cells := range append([][]string{t.Head}, t.Rows...) {
		var row pretty.Row
		for _, cell := range cells {
			row = append(row, cell)
		}
		w.AppendRow(row)
	}
	return w.Render()
}
