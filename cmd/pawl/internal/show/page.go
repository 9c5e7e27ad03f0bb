package show

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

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
		Summary, Reading string
		Totals           table
		Chart            chart
		Tables           []table
	}{r, summary(r), reading(r), totals(r), draw(r), details(r)})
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
		c.YTicks = append(c.YTicks, tick{plotHeight - height(count), humanize.Comma(count)})
	}
	var against strings.Builder
	for _, s := range r.Timeline {
		x := float64(s.Start.Sub(first)/step) * width
		title := fmt.Sprintf("%s: %s, %s refused", s.Start.Format(time.DateTime), requests(s.Requests), humanize.Comma(s.Refused))
		c.Bars = append(c.Bars, bar{
			round(x), round(0.85 * width), plotHeight - height(s.Requests), plotHeight - height(s.Refused), height(s.Requests - s.Refused), height(s.Refused), title,
		})
		if s.RefusedAgainst > 0 {
			fmt.Fprintf(&against, "M%.1f %.1fh%.1f", x, plotHeight-height(s.RefusedAgainst), width)
		}
	}
	c.XTicks, c.Step, c.Against = timeTicks(first, time.Duration(steps)*step, step), inWords(step), against.String()
	return c
}

// tickSpacings are round, and each divides a day or is whole days. The last covers 400 years.
var tickSpacings = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour,
	day, 2 * day, 7 * day, 14 * day, 28 * day, 91 * day, 364 * day, 3640 * day, 18200 * day,
}

const day, mostTicks = 24 * time.Hour, 8

// timeTicks marks round times, no closer than the steps of the bars.
func timeTicks(first time.Time, span, step time.Duration) (ticks []tick) {
	spacing := tickSpacings[slices.IndexFunc(tickSpacings, func(d time.Duration) bool { return d >= step && d >= span/mostTicks })]
	layout := "Jan 2 15:04"
	switch {
	case spacing >= day:
		layout = time.DateOnly
	case spacing < time.Minute:
		layout = time.TimeOnly
	case span <= day:
		layout = "15:04"
	}
	for at := first.Add(spacing - 1).Truncate(spacing); !at.After(first.Add(span)); at = at.Add(spacing) {
		ticks = append(ticks, tick{round(plotWidth * float64(at.Sub(first)) / float64(span)), at.Format(layout)})
	}
	return ticks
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
	for length, longer := range map[time.Duration]string{time.Minute: "minute", time.Hour: "hour", day: "day"} {
		if length <= step && length > unit {
			unit, name = length, longer
		}
	}
	if step == unit {
		return name
	}
	return fmt.Sprintf("%d %ss", step/unit, name)
}
