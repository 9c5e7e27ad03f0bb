package main

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/pawl/pawl/bench/internal/suite"
)

const columns, panelWidth = 2, 340

var (
	ourColour  = color.RGBA{0x00, 0x72, 0xb2, 0xff}
	peerColour = color.RGBA{0xaa, 0xaa, 0xaa, 0xff}
	// lineColours begin with ours, and can be told apart with any colour vision.
	lineColours = []color.Color{ourColour, color.RGBA{0xd5, 0x5e, 0x00, 0xff}, color.RGBA{0x66, 0x66, 0x66, 0xff}, color.RGBA{0x56, 0xb4, 0xe9, 0xff}}
)

// chart is one file. Its panels fill whole rows.
type chart struct {
	name        string
	panelHeight vg.Length
	panels      []*plot.Plot
}

func useSans() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

func (f *figures) charts() []chart {
	useSans()
	var bars []*plot.Plot
	for _, section := range sections {
		for _, r := range section.rows {
			if r.chart != "" {
				bars = append(bars, f.bars(r))
			}
		}
	}
	sizes, sizeLabels := []string{"1000", "10000", "100000", "1000000", "10000000"}, []string{"1k", "10k", "100k", "1M", "10M"}
	growth := func(title, prefix string, impls ...string) *plot.Plot {
		return f.lines(title, sizeLabels, impls, func(impl string, x int) suite.Series { return series(prefix+sizes[x], impl, perOp) })
	}
	percentiles := []string{"p50", "p90", "p99", "p99.9", "p100"}
	latency := func(title, benchmark string, impls ...string) *plot.Plot {
		return f.lines(title, percentiles, impls, func(impl string, x int) suite.Series { return series(benchmark, impl, percentiles[x]+"-sec") })
	}
	return []chart{
		{"peers", 125, bars},
		{"growth", 250, []*plot.Plot{
			growth("Allow, by the number of keys", "ScaleKeys/keys=", "pawl", "throttled", "xsync-xtime", "pawl-batch"),
			growth("Arming a timer, by their number", "ScaleTimers/timers=", "pawl", "runtime"),
		}},
		{"latency", 250, []*plot.Plot{
			latency("Allow on a new key, as a table grows to 2M", "ScaleKeyLatency", "pawl", "throttled", "xsync-xtime"),
			latency("Lateness of a million timers due over 2 s", "Fire1M", "pawl", "runtime"),
		}},
	}
}

// must is for gonum's errors about a NaN or an infinity, which no median is.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *figures) bars(r row) *plot.Plot {
	entries := append([]entry{{"pawl", f.median(series(r.benchmark, r.ours, r.unit))}}, f.rivals(r)...)
	slices.Reverse(entries)
	p := plot.New()
	p.Title.Text = r.chart
	var names []string
	var values plotter.XYLabels
	for i, e := range entries {
		bar := must(plotter.NewBarChart(plotter.Values{e.value}, 12))
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, peerColour
		if i == len(entries)-1 {
			bar.Color = ourColour
		}
		p.Add(bar)
		names = append(names, e.label)
		values.XYs, values.Labels = append(values.XYs, plotter.XY{X: e.value, Y: float64(i)}), append(values.Labels, quantity(e.value, r.unit))
	}
	labels := must(plotter.NewLabels(values))
	labels.Offset = vg.Point{X: 4, Y: -3}
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	p.Y.Padding, p.Title.Padding = 16, 4
	p.X.Max *= 1.05
	p.Y.Min, p.Y.Max = float64(len(entries))-5.2, float64(len(entries))-0.8
	return p
}

// lines draws times on a logarithmic scale, with room for the legend above them.
func (f *figures) lines(title string, xs, impls []string, at func(impl string, x int) suite.Series) *plot.Plot {
	p := plot.New()
	p.Title.Text = title
	p.Add(plotter.NewGrid())
	for i, impl := range impls {
		points := make(plotter.XYs, len(xs))
		for x := range points {
			points[x] = plotter.XY{X: float64(x), Y: f.median(at(impl, x))}
		}
		addLine(p, i, impl, points)
	}
	p.NominalX(xs...)
	p.Title.Padding = 6
	low, high := math.Floor(math.Log10(p.Y.Min)), math.Log10(p.Y.Max)
	high += (high - low) * 0.09 * float64(len(impls))
	var ticks plot.ConstantTicks
	for power := low; power <= high; power++ {
		ticks = append(ticks, plot.Tick{Value: math.Pow(10, power), Label: quantity(math.Pow(10, power), perOp)})
	}
	p.Y.Min, p.Y.Max, p.Y.Scale, p.Y.Tick.Marker = math.Pow(10, low), math.Pow(10, high), plot.LogScale{}, ticks
	p.Legend.Top, p.Legend.Left, p.Legend.TextStyle.Font.Size, p.Legend.Padding = true, true, 10, 2
	return p
}

// addLine draws one implementation in the i-th style.
func addLine(p *plot.Plot, i int, impl string, points plotter.XYs) {
	line, marks := must(plotter.NewLine(points)), must(plotter.NewScatter(points))
	line.Color, line.Width, marks.Color, marks.Shape = lineColours[i], 1.5, lineColours[i], plotutil.Shape(i)
	p.Add(line, marks)
	// The spaces keep the text from its mark, on either side.
	p.Legend.Add("\u00a0"+label(impl)+"\u00a0", line, marks)
}

func (c chart) save(dir string) error {
	grid := slices.Collect(slices.Chunk(c.panels, columns))
	svg := vgsvg.New(columns*panelWidth, vg.Length(len(grid))*c.panelHeight)
	canvas := draw.New(svg)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	tiles := draw.Tiles{Rows: len(grid), Cols: columns, PadX: 20, PadY: 10, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 8}
	for y, cells := range plot.Align(grid, tiles, canvas) {
		for x, cell := range cells {
			grid[y][x].Draw(cell)
		}
	}
	var file bytes.Buffer
	if _, err := svg.WriteTo(&file); err != nil {
		return fmt.Errorf("chart %s: %w", c.name, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Arial has the same widths, and more readers have it.
	text := bytes.ReplaceAll(file.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif"))
	return os.WriteFile(filepath.Join(dir, c.name+".svg"), text, 0o644)
}
