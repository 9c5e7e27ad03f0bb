package show

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"
	"time"

	"github.com/pawl/pawl/cmd/pawl/internal/replay"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"plain": Plain}).Parse(pageSource))

// The plot has this size, in the units of the picture.
const plotWidth, plotHeight = 860, 240

type chart struct {
	Step           string
	Bars           []bar
	XTicks, YTicks []tick
	// Against is the path of the second rules' refusals.
	Against string
}

// bar has the refused requests below the admitted.
type bar struct {
	X, Width, Top, Middle, Admitted, Refused float64
	Title                                    string
}

type tick struct {
	At    float64
	Label string
}

// Page writes a report as one HTML page, which needs no other file and has no script.
func Page(w io.Writer, r *replay.Report) error {
	return page.Execute(w, struct {
		*replay.Report
		Summary string
		Totals  table
		Chart   chart
		Tables  []table
	}{r, summary(r), totals(r), draw(r), details(r)})
}

func draw(r *replay.Report) (c chart) {
	step := time.Duration(r.StepSeconds) * time.Second
	first, most := r.Timeline[0].Start, int64(0)
	steps := int(r.Timeline[len(r.Timeline)-1].Start.Sub(first)/step) + 1
	for _, s := range r.Timeline {
		most = max(most, s.Requests)
	}
	spacing := roundSpacing(most)
	top, width := (most+spacing-1)/spacing*spacing, plotWidth/float64(steps)
	height := func(count int64) float64 { return round(plotHeight * float64(count) / float64(top)) }
	for count := int64(0); count <= top; count += spacing {
		c.YTicks = append(c.YTicks, tick{plotHeight - height(count), number(count)})
	}
	var against strings.Builder
	for _, s := range r.Timeline {
		x := float64(s.Start.Sub(first)/step) * width
		title := fmt.Sprintf("%s: %s requests, %s refused", s.Start.Format(time.DateTime), number(s.Requests), number(s.Refused))
		c.Bars = append(c.Bars, bar{
			round(x), round(0.85 * width), plotHeight - height(s.Requests), plotHeight - height(s.Refused), height(s.Requests - s.Refused), height(s.Refused), title,
		})
		if s.RefusedAgainst > 0 {
			fmt.Fprintf(&against, "M%.1f %.1fh%.1f", x, plotHeight-height(s.RefusedAgainst), width)
		}
	}
	layout := time.TimeOnly
	if step >= 24*time.Hour {
		layout = time.DateOnly
	} else if step >= time.Minute {
		layout = "Jan 2 15:04"
	}
	for i := 0; i < steps; i += (steps + 5) / 6 {
		c.XTicks = append(c.XTicks, tick{round(float64(i) * width), first.Add(time.Duration(i) * step).Format(layout)})
	}
	c.Step, c.Against = inWords(step), against.String()
	return c
}

func round(x float64) float64 { return math.Round(100*x) / 100 }

// roundSpacing returns 1, 2 or 5 times a power of ten, such that five of it reach a count.
func roundSpacing(most int64) int64 {
	for power := int64(1); ; power *= 10 {
		for _, factor := range []int64{1, 2, 5} {
			if 5*factor*power >= most {
				return factor * power
			}
		}
	}
}

func inWords(step time.Duration) string {
	unit, name := time.Second, "second"
	for length, longer := range map[time.Duration]string{time.Minute: "minute", time.Hour: "hour", 24 * time.Hour: "day"} {
		if length <= step && length > unit {
			unit, name = length, longer
		}
	}
	if step == unit {
		return name
	}
	return fmt.Sprintf("%d %ss", step/unit, name)
}
