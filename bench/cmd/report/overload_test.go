package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// The chart of goodput is drawn by a test, as only a test can have the virtual time of package synctest.

var drawChart = flag.Bool("draw", false, "write the manual's charts and tables of simulations")

const (
	overloadRate, overloadBurst = 10, 20
	meanPatience                = 2 * time.Second
)

// goodput returns the callers served each second, of those who come at random at so many times the limit.
// It leaves out the first seconds, in which the burst is spent.
func goodput(t *testing.T, newWait func() func(context.Context) error, load float64, deadlines bool, span time.Duration) (perSecond float64) {
	const warmUp = 10 * time.Second
	synctest.Test(t, func(t *testing.T) {
		wait, start, random := newWait(), time.Now(), rand.New(rand.NewPCG(1, 2))
		var served atomic.Int64
		var callers sync.WaitGroup
		for ; time.Since(start) < warmUp+span; time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second) / (load * overloadRate))) {
			patience := meanPatience/2 + time.Duration(random.Int64N(int64(meanPatience)))
			callers.Go(func() {
				ctx, leave := context.WithCancel(t.Context())
				if deadlines {
					ctx, leave = context.WithTimeout(ctx, patience)
				} else {
					time.AfterFunc(patience, leave)
				}
				defer leave()
				if wait(ctx) == nil && time.Since(start) >= warmUp && time.Since(start) < warmUp+span {
					served.Add(1)
				}
			})
		}
		callers.Wait()
		perSecond = float64(served.Load()) / span.Seconds()
	})
	return perSecond
}

func TestGoodputUnderOverload(t *testing.T) {
	waits := map[string]func() func(context.Context) error{
		"pawl": func() func(context.Context) error {
			return check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(overloadRate), overloadBurst))).Wait
		},
		"xtime": func() func(context.Context) error { return rate.NewLimiter(overloadRate, overloadBurst).Wait },
	}
	if !*drawChart {
		check.Equal(t, "goodput", goodput(t, waits["pawl"], 10, false, 10*time.Second), overloadRate)
		return
	}
	useSans()
	loads := []float64{0.5, 1, 1.5, 2, 5, 10, 30, 100}
	panel := func(title string, deadlines bool) *plot.Plot {
		p := plot.New()
		p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, "Offered load, in multiples of the limit", "Served, in % of the limit"
		p.Add(plotter.NewGrid())
		var ticks plot.ConstantTicks
		for _, load := range []float64{0.5, 1, 2, 5, 10, 30, 100} {
			ticks = append(ticks, plot.Tick{Value: load, Label: fmt.Sprint(load)})
		}
		for i, impl := range []string{"pawl", "xtime"} {
			var points plotter.XYs
			for _, load := range loads {
				points = append(points, plotter.XY{X: load, Y: 100 * goodput(t, waits[impl], load, deadlines, 2*time.Minute) / overloadRate})
			}
			t.Log(title, impl, points)
			addLine(p, i, impl, points)
		}
		p.X.Scale, p.X.Tick.Marker, p.Y.Min, p.Y.Max = plot.LogScale{}, ticks, 0, 105
		p.Legend.YOffs, p.Legend.TextStyle.Font.Size, p.Legend.Padding, p.Title.Padding = 70, 10, 2, 6
		return p
	}
	panels := []*plot.Plot{panel("Callers hang up", false), panel("Callers state a deadline", true)}
	check.Is(t, chart{"goodput", 250, panels}.save("../../../docs/charts"), nil)
}
