package main

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/pawl/pawl/bench/internal/peer"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/simulated"
)

var adaptiveLimits = []string{"pawl", "failsafe", "vegas", "gradient"}

// simulate calls play in virtual time, with a new limit.
func simulate(t *testing.T, impl string, play func(simulated.Limit)) {
	synctest.Test(t, func(*testing.T) {
		if impl != "pawl" {
			play(peer.Limits[impl]())
			return
		}
		l := check.Must(inflight.New(inflight.Config{}))
		play(func() func() {
			if p, ok := l.TryAcquire(); ok {
				return p.Done
			}
			return nil
		})
	})
}

func needsDraw(t *testing.T) {
	if !*drawChart {
		t.Skip("make docs runs it")
	}
}

func TestDrawAnOverloadInFlight(t *testing.T) {
	needsDraw(t)
	useSans()
	const step = 3 * time.Second
	calm := simulated.Phase{Length: step, Slots: 100, Service: 40 * time.Millisecond, Load: 0.5}
	flood := calm
	flood.Load = 3
	goodput, latency := plot.New(), plot.New()
	goodput.Title.Text, latency.Title.Text = "Goodput, in % of what the slots can serve", "Mean latency, in multiples of the unloaded"
	for i, impl := range adaptiveLimits {
		var served, slowdown plotter.XYs
		simulate(t, impl, func(limit simulated.Limit) {
			server := simulated.NewServer(limit, time.Sleep, 1)
			for _, p := range []simulated.Phase{calm, flood, flood, flood.Changed(0.5, 1), flood.Changed(0.5, 1), calm} {
				for range 10 {
					r, at := server.Run(p), float64(len(served)+1)*step.Seconds()
					served, slowdown = append(served, plotter.XY{X: at, Y: 100 * r.Goodput}), append(slowdown, plotter.XY{X: at, Y: r.Slowdown})
				}
			}
		})
		for _, panel := range []struct {
			plot   *plot.Plot
			points plotter.XYs
		}{{goodput, served}, {latency, slowdown}} {
			line := must(plotter.NewLine(panel.points))
			line.Color, line.Width = lineColours[i], 1.5
			panel.plot.Add(line)
			if panel.plot == latency {
				latency.Legend.Add("\u00a0"+label(impl)+"\u00a0", line)
			}
		}
	}
	for _, p := range []*plot.Plot{goodput, latency} {
		p.Add(plotter.NewGrid())
		p.X.Label.Text, p.X.Min, p.Y.Min, p.Title.Padding = "Seconds", 0, 0, 6
		p.X.Tick.Marker = plot.ConstantTicks{{Label: "0"}, {Value: 30, Label: "30"}, {Value: 90, Label: "90"}, {Value: 150, Label: "150"}}
	}
	latency.Y.Max *= 1.5
	latency.Legend.Top, latency.Legend.Left, latency.Legend.TextStyle.Font.Size = true, true, 10
	check.Is(t, chart{"inflight", 250, []*plot.Plot{goodput, latency}}.save("../../../docs/charts"), nil)
}

// tally is how one limit has done in the runs of one row.
type tally struct {
	runs, met      int
	goodput, worst float64
}

func (y *tally) add(r simulated.Result, share, slowdown float64) {
	if y.runs == 0 {
		y.goodput = math.Inf(1)
	}
	y.runs, y.goodput, y.worst = y.runs+1, min(y.goodput, r.Goodput), max(y.worst, r.Slowdown)
	if r.Goodput >= share && r.Slowdown <= slowdown {
		y.met++
	}
}

func TestDrawTheTableOfAdaptiveLimits(t *testing.T) {
	needsDraw(t)
	rows := []string{"First 10 s, at least 85%", "The next 2 minutes", "From 30 s after a change", "Minutes 27 to 30 of an overload"}
	table := "| | " + strings.Join([]string{label("pawl"), label("failsafe"), label("vegas"), label("gradient")}, " | ") + " |\n|---|---|---|---|---|\n"
	for _, impl := range adaptiveLimits {
		var tallies [4]tally
		compare := func(seed uint64, phases ...simulated.Phase) (results []simulated.Result) {
			simulate(t, impl, func(limit simulated.Limit) { results = simulated.Compare(limit, time.Sleep, seed, phases...) })
			return results
		}
		seed := uint64(0)
		for _, p := range []simulated.Phase{{Slots: 6, Service: 80e6}, {Slots: 6, Service: 10e6}, {Slots: 50, Service: 40e6}, {Slots: 400, Service: 80e6}} {
			for _, p.Even = range []bool{false, true} {
				for _, p.Load = range []float64{0.2, 0.9, 1, 1.2, 2, 10} {
					seed++
					r := compare(seed, p.Lasting(10*time.Second), p.Lasting(2*time.Minute))
					tallies[0].add(r[0], 0.85, math.Inf(1))
					tallies[1].add(r[1], 0.97, simulated.MostSlowdown)
				}
				if p.Slots == 400 {
					continue
				}
				for _, p.Load = range []float64{1, 5} {
					for _, next := range []simulated.Phase{p.Changed(0.5, 1), p.Changed(2.5, 1), p.Changed(1, 2)} {
						seed++
						r := compare(seed, p.Lasting(time.Minute), next.Lasting(30*time.Second), next.Lasting(time.Minute))
						tallies[2].add(r[2], 0.97, simulated.MostSlowdown)
					}
				}
				tallies[3].add(compare(seed, p.Lasting(27*time.Minute), p.Lasting(3*time.Minute))[1], 0.97, simulated.MostSlowdown)
			}
		}
		for i, y := range tallies {
			rows[i] += fmt.Sprintf(" | %d of %d; %.0f%%, %.2fx", y.met, y.runs, math.Floor(100*y.goodput), y.worst)
		}
	}
	const path, begin, end = "../../../docs/inflight.md", "<!-- make docs writes from here -->\n", "<!-- to here -->"
	before, rest, _ := strings.Cut(string(check.Must(os.ReadFile(path))), begin)
	_, after, found := strings.Cut(rest, end)
	check.Equal(t, "the marks are there", found, true)
	table += "| " + strings.Join(rows, " |\n| ") + " |\n"
	check.Is(t, os.WriteFile(path, []byte(before+begin+table+end+after), 0o644), nil)
}
