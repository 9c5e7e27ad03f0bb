// Picture draws what each policy admits from the same traffic, as an SVG file.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/pawl/pawl"
)

const (
	left, rowHeight, perSecond = 270, 34, 120
	seconds                    = 5
)

var policies = []string{
	"unlimited", "10/s", "10/s burst 3", "interval-bucket 5/500ms capacity 10", "fixed-window 10/s", "sliding-window 10/s segments 10",
	"leaky-bucket 10/s queue 10", "warm-up 10/s over 2s", "10/s and fixed-window 25/5s",
}

// traffic is two bursts around the end of a second, a pause, and then twice the rate.
func traffic() (times []time.Duration) {
	for _, spell := range []struct{ from, to, gap time.Duration }{{700, 1300, 25}, {2600, 4600, 50}} {
		for at := spell.from; at < spell.to; at += spell.gap {
			times = append(times, at*time.Millisecond)
		}
	}
	return times
}

// permits returns the times at which the policy lets the traffic act. A leaky bucket's callers wait in its queue.
func permits(p pawl.Policy, start time.Time) (times []time.Duration, err error) {
	l, err := pawl.New(p)
	if err != nil {
		return nil, err
	}
	rule := p.Rules()[0]
	var next time.Duration
	for _, at := range traffic() {
		act := at
		if rule.Kind == pawl.KindLeakyBucket {
			act = max(at, next)
			if act-at > time.Duration(rule.Param)*rule.Rate.Per/time.Duration(rule.Rate.Count) {
				continue
			}
		}
		if d := l.TakeAt(start.Add(act), 1); d.Allowed {
			times, next = append(times, act), act+d.ResetAfter.Round(time.Millisecond)
		}
	}
	return times, nil
}

func draw() ([]byte, error) {
	var svg bytes.Buffer
	height := rowHeight*len(policies) + 30
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`+"\n",
		left+(seconds+1)*perSecond+10, height)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for second := range seconds + 1 {
		x := left + second*perSecond
		fmt.Fprintf(&svg, `<path d="M%d 5V%d" stroke="#ddd"/><text x="%[1]d" y="%[3]d" text-anchor="middle">%[4]d s</text>`+"\n", x, height-25, height-10, second)
	}
	start := time.Now().Truncate(time.Minute).Add(2 * time.Minute)
	for row, text := range policies {
		p, err := pawl.ParsePolicy(text)
		if err != nil {
			return nil, err
		}
		times, err := permits(p, start)
		if err != nil {
			return nil, err
		}
		y, colour := row*rowHeight+10, "#1565c0"
		if p == pawl.Unlimited() {
			text, colour = "the traffic", "#777"
		}
		fmt.Fprintf(&svg, `<text x="5" y="%d">%s</text><text x="%d" y="%[1]d" text-anchor="end">%[4]d</text><path stroke="%s" stroke-width="2" d="`,
			y+14, text, left+(seconds+1)*perSecond, len(times), colour)
		for _, at := range times {
			fmt.Fprintf(&svg, "M%.0f %dv18", left+at.Seconds()*perSecond, y)
		}
		svg.WriteString(`"/>` + "\n")
	}
	return append(svg.Bytes(), "</svg>\n"...), nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: picture file.svg")
	}
	svg, err := draw()
	if err == nil {
		err = os.WriteFile(os.Args[1], svg, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
