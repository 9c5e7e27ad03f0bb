// Package adaptive finds how much work a back end can have in flight, or how fast it takes requests. It has no clock and no lock.
//
// Work that starts as the nth in flight has the level n. A back end with c slots serves the levels up to c in its base latency, and
// a higher one in level/c times that. A [Finder] keeps the recent latencies by level, and fits that bent line to them (curve.go).
//
//   - It climbs, doubling the limit, until the line surely bends.
//   - It then steers the limit to keep work a little slower than the base: a short queue, which keeps every slot busy.
//   - Only work below the bend tells the base, which thus cannot drift up under a steady overload. Such work comes by itself unless
//     the overload is heavy. A probe then lowers the limit for a moment, when most would be refused anyway.
//   - If latencies leave the line, the back end has changed. The finder forgets them all, and climbs again.
//
// A probe lowers the limit by 29%, every hundred latencies or more. A change is one of over 30% in the latency at a given load.
// After reports of overload the limit creeps up, but after an outage it comes back at once.
//
// The first work to end after a change of the limit is the shortest. So the finder decides only at the end of a window, which lasts
// for several latencies. Its constants are tuned on the simulated server of the tests.
package adaptive

import (
	"cmp"
	"math"
	"time"
)

const (
	firstLimit = 14
	// The slowdown to steer for lies between these. When most work is refused, the shortest queue keeps the slots busy.
	// When idleShare of the work finds a free slot, only a longer one bridges the gaps between arrivals.
	heavySlowdown, lightSlowdown, idleShare = 1.25, 1.43, 0.15
	// A back end with few slots then needs about so many places more.
	spare = 5
	// mostHeadroom is the highest limit, as a multiple of the slots.
	mostHeadroom = 3
	// A probe holds the limit at probeShare of the slots. Work within unqueuedShare of them counts as news of the base.
	probeShare, unqueuedShare = 0.71, 0.9
	// probeSpan is how many times a probe replaces the work in flight.
	probeSpan = 1.5
	// baseNoise is the standard error of the base that calls for a probe.
	baseNoise = 0.13
	// The weight of a sample halves once so many others have come, and so many times the base has passed.
	halfLifeSamples, halfLifeLatencies = 1700, 80
	// steeringSamples is over how many an error of the limit is made good.
	steeringSamples = 400

	// This is the evidence, in standard errors, that it takes to end a climb, to end the probes, and to begin anew.
	surelyRises, surelyFlat, surelyChanged = 2.5, 1.6, 4.9
	// A climb also ends if so many times the work in flight has not got gainful times as much done.
	fruitless, gainful = 3.5, 1.5
	// leastChange is the ratio of latencies that is worth beginning anew for.
	leastChange = 1.3

	// A window replaces the work in flight so many times, and has so many samples: while the finder searches, and once it has a base.
	searchSpan, searchSamples = 2.5, 20
	steadySpan, steadySamples = 4, 160
	// leastSpan keeps the whims of the scheduler from filling a window.
	leastSpan = 10 * time.Millisecond
	// resolution is added to every latency. Below it, a ratio of two says nothing about a queue.
	resolution = time.Microsecond

	// toleratedOverloads is the share of work that may be reported as overloaded without effect.
	toleratedOverloads = 0.05
	firstStep          = 0.02
)

// Sample is a piece of work that has ended. Level counts the work that was in flight once it had begun.
type Sample struct {
	Began, Ended time.Duration
	Level        int
	Overloaded   bool
}

type phase uint8

const (
	climbing phase = iota
	// descending is from the end of a climb until a probe has found the line flat.
	descending
	steady
)

// Finder is made with [NewFinder].
type Finder struct {
	least, most float64
	phase       phase
	// limit is the limit outside a probe. After a climb it is headroom times the slots. steered counts the samples since then.
	limit, headroom, steered float64
	// ceiling is the most that reports of overload allow. It next grows by the share step.
	// If no work at all went well, which tells nothing of what the back end can take, each that does raises it by one, up to beforeOutage.
	ceiling, step, beforeOutage float64
	// best is the last window of the climb that got clearly more done than those before it.
	best struct{ level, latency float64 }

	// curve has the work that has begun since the time knownSince. model is as of the end of the last window.
	curve      curve
	model      model
	knownSince time.Duration
	window     window
	probe      probe
	stall      stall
}

// window is the work that has ended since the time from.
type window struct {
	from time.Duration
	// These leave out the overloads. slowdown sums what the model expects, and unqueued counts the work within its slots, outside a probe.
	count, latency, levels, slowdown, unqueued float64
	overloads                                  float64
	// peak is the highest level.
	peak float64
}

// lasts reports whether the work in flight has been replaced so many times. The latencies of the first to end would say so too soon.
func (w *window) lasts(now time.Duration, turnovers float64) bool {
	return now-w.from >= leastSpan && w.count*w.count >= turnovers*w.levels
}

// probe is over unless it has a level. It lasts until so much work has ended at that level, and the time until has come.
type probe struct {
	level, samples float64
	until          time.Duration
}

// NewFinder returns a finder whose limit stays within two bounds.
func NewFinder(least, most int) *Finder {
	f := &Finder{limit: firstLimit, ceiling: math.Inf(1), knownSince: math.MinInt64}
	f.SetBounds(least, most)
	return f
}

// SetBounds changes the bounds.
func (f *Finder) SetBounds(least, most int) {
	f.least, f.most = float64(least), float64(most)
	f.limit, f.probe = f.bounded(f.limit), probe{}
}

func (f *Finder) bounded(limit float64) float64 { return max(min(limit, f.ceiling, f.most), f.least) }

// Limit returns the limit that is to hold now.
func (f *Finder) Limit() int {
	return int(min(math.Round(cmp.Or(f.probe.level, f.limit))+float64(f.stall.aside), f.most))
}

// isReached reports whether the limit has held work back in this window.
func (f *Finder) isReached() bool { return f.window.peak >= math.Round(f.limit) }

// Record learns from a piece of work.
func (f *Finder) Record(s Sample) {
	f.stall.lastEnd = s.Ended
	if f.Discard(s.Began) || s.Began < f.knownSince || f.endsAHang(s) {
		return
	}
	s.Level = max(s.Level-f.stall.aside, 1)
	w, level := &f.window, float64(s.Level)
	if w.peak == 0 {
		w.from = max(w.from, s.Began)
	}
	w.peak = max(w.peak, level)
	if s.Overloaded {
		w.overloads++
	} else {
		f.add(s.Level, float64(max(s.Ended-s.Began, 0)+resolution))
		if f.ceiling < f.beforeOutage {
			f.ceiling++
			f.limit = f.bounded(f.limit + 1)
		}
	}
	switch all := w.count + w.overloads; {
	case all >= searchSamples && w.overloads > toleratedOverloads*all+2:
		if s.Ended-w.from >= f.stall.usual { // Refusals can be far quicker than the work that tells how much goes well.
			f.backOff(s.Ended)
		}
	case f.probe.level > 0:
		f.continueProbe(s)
	case w.count < searchSamples || !w.lasts(s.Ended, searchSpan):
	case f.phase == climbing:
		f.climb(s.Ended)
	case f.phase == descending || f.limit == f.ceiling && f.isReached():
		f.follow(s.Ended)
	case !w.lasts(s.Ended, steadySpan):
	case f.hasChanged():
		f.beginAnew(s.Ended)
	case w.count >= steadySamples:
		f.steer()
		f.follow(s.Ended)
	}
}

func (f *Finder) add(level int, latency float64) {
	f.curve.add(level, latency)
	w, slowdown := &f.window, f.model.slowdown(float64(level))
	w.count++
	w.latency += latency
	w.levels += float64(level)
	w.slowdown += slowdown
	if slowdown == 1 && f.probe.level == 0 {
		w.unqueued++
	}
}

func (f *Finder) endWindow(now time.Duration, limit float64) {
	w := &f.window
	age := min(w.count/halfLifeSamples, float64(now-w.from)/f.model.base/halfLifeLatencies)
	f.curve.fade(math.Exp2(-age))
	f.stall.usual = time.Duration(w.latency / w.count)
	if f.isReached() && limit > f.ceiling {
		f.ceiling, f.step = f.ceiling*(1+f.step), min(2*f.step, 1)
	}
	f.limit, f.window = f.bounded(limit), window{from: now}
}

// backOff lowers the ceiling to the work in flight that has gone well, by Little's law, but by half at most.
func (f *Finder) backOff(now time.Duration) {
	w := &f.window
	used := min(f.limit, w.peak)
	well := w.latency / float64(max(now-w.from, 1))
	f.ceiling, f.step = max(min(well, 0.9*used), used/2, 1), firstStep
	f.beforeOutage = max(f.beforeOutage, used)
	if w.count > 0 {
		f.beforeOutage = 0
	}
	f.limit, f.window, f.probe, f.knownSince = f.bounded(f.limit), window{from: now}, probe{}, now
}

func (f *Finder) fit() model { return f.curve.fit(cmp.Or(f.model.spread, 1)) }

// climb keeps the limit at twice the work in flight, until that surely meets a queue.
func (f *Finder) climb(now time.Duration) {
	w, m := &f.window, f.fit()
	level, latency := w.levels/w.count, w.latency/w.count
	if f.best.level == 0 || level/latency > gainful*f.best.level/f.best.latency || level < f.best.level {
		f.best.level, f.best.latency = level, latency
	}
	switch queued := m.slowdown(w.peak) > heavySlowdown; {
	case queued && m.rises > surelyRises:
		f.phase, f.headroom, f.steered = descending, lightSlowdown, 0
		unqueued, _ := f.curve.upTo(m.slots)
		if all, _ := f.curve.upTo(math.Inf(1)); unqueued > idleShare*all {
			f.headroom = min(f.headroom+spare/m.slots, mostHeadroom)
		}
		f.adopt(now, m, true)
	case level > fruitless*f.best.level && f.best.level > 2:
		// Where work shares a processor, later work slows earlier work down. The curve then looks flat, though no more gets done.
		f.phase, f.headroom, f.steered, f.curve, f.knownSince = descending, heavySlowdown, 0, f.curve[:0], now
		f.adopt(now, model{base: f.best.latency, slots: f.best.level, spread: m.spread}, true)
	case !queued || w.count >= 3*searchSamples:
		f.model = m
		f.endWindow(now, max(f.limit, 2*w.peak))
	}
}

// steer moves the headroom towards the slowdown that is wanted, quickly at first.
func (f *Finder) steer() {
	w := &f.window
	f.steered += w.count
	if w.peak <= f.model.slots {
		return
	}
	wanted := heavySlowdown + (lightSlowdown-heavySlowdown)*min(w.unqueued/w.count/idleShare, 1)
	off, gain := wanted*f.model.base*w.count/w.latency, min(w.count/min(f.steered/2, steeringSamples), 1.5)
	if off < 1/1.5 {
		gain = 1
	}
	f.headroom = min(max(f.headroom*math.Pow(off, gain), heavySlowdown), mostHeadroom)
}

// follow fits the model anew. If that shows no queue any more, the finder climbs again.
func (f *Finder) follow(now time.Duration) {
	m := f.fit()
	if m.rises < 0.5 {
		f.phase, f.model, f.best.level = climbing, m, 0
		f.endWindow(now, f.limit)
		return
	}
	f.adopt(now, m, false)
}

// adopt sets the limit by a model, and begins a probe if the limit is reached and the base is in doubt.
func (f *Finder) adopt(now time.Duration, m model, doubted bool) {
	isReached, latency := f.window.peak >= math.Round(min(f.limit, f.headroom*m.slots)), f.window.latency/f.window.count
	newsComes := f.window.unqueued > idleShare*f.window.count
	f.model = m
	f.endWindow(now, f.headroom*m.slots)
	level := max(math.Round(probeShare*min(m.slots, f.limit)), f.least)
	news, _ := f.curve.upTo(max(unqueuedShare*m.slots, level))
	doubted = doubted || news < samplesFor(baseNoise, m.spread) && !newsComes || m.isFlat < surelyFlat && level > f.least
	if doubted && isReached && level < f.limit && f.limit > m.slots {
		f.probe = probe{level: level, samples: max(searchSamples, probeSpan*level), until: now + time.Duration(latency)}
	} else {
		f.phase = steady
	}
}

func (f *Finder) continueProbe(s Sample) {
	p := &f.probe
	if float64(s.Level) <= p.level {
		p.samples--
	}
	if p.samples <= 0 && s.Ended >= p.until {
		*p, f.window.from = probe{}, s.Ended
	}
}

// change is the latency of the window, as a multiple of what the model expects.
func (f *Finder) change() float64 { return f.window.latency / f.window.slowdown / f.model.base }

func (f *Finder) hasChanged() bool {
	ratio := f.change()
	return max(ratio, 1/ratio) > leastChange && math.Sqrt(2*f.window.count*(ratio-1-math.Log(ratio))) > surelyChanged*f.model.spread
}

// beginAnew supposes that work has become slower for want of slots. If that is wrong, the climb soon shows it.
func (f *Finder) beginAnew(now time.Duration) {
	if f.isReached() {
		f.limit = f.bounded(f.limit / min(max(f.change(), 1), 4))
	}
	f.forget(now)
}

func (f *Finder) forget(now time.Duration) {
	f.phase, f.curve, f.model, f.knownSince, f.window = climbing, f.curve[:0], model{}, now, window{from: now}
	f.best.level = 0
}
