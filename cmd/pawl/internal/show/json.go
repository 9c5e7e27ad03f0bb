package show

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
)

// JSON writes a report for programs. It may still go to a terminal, so it also escapes the control characters that JSON allows.
func JSON(w io.Writer, r *replay.Report) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	var text strings.Builder
	for _, r := range string(data) + "\n" {
		if r == '\n' || unicode.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err = io.WriteString(w, text.String())
	return err
}
