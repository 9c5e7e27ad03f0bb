package adaptive

import "math"

const (
	// Levels share a bin if they are within 9% of each other.
	binsPerDoubling = 8
	// modelError is how far a real back end may be from the model at any level. It caps the weight of a bin.
	modelError = 0.035
	// leastBelow is the fewest samples on which a base can rest.
	leastBelow = 15
	// Work within clearShare of the slots has surely met no queue. plenty is so many samples of it.
	clearShare, plenty = 0.8, 40
)

// bin has some latencies, and the levels at which they were measured.
type bin struct{ count, levels, sum, squares float64 }

func (b *bin) level() float64 { return b.levels / b.count }

// curve is latency by level.
type curve []bin

func (c *curve) add(level int, latency float64) {
	i := int(binsPerDoubling * math.Log2(float64(level)))
	if missing := i + 1 - len(*c); missing > 0 {
		*c = append(*c, make(curve, missing)...)
	}
	b := &(*c)[i]
	b.count++
	b.levels += float64(level)
	b.sum += latency
	b.squares += latency * latency
}

// fade multiplies the weight of all that is known, and drops what no longer counts.
func (c curve) fade(share float64) {
	for i, b := range c {
		c[i] = bin{b.count * share, b.levels * share, b.sum * share, b.squares * share}
		if c[i].count < 0.01 {
			c[i] = bin{}
		}
	}
}

func (c curve) bins(yield func(*bin) bool) {
	for i := range c {
		if c[i].count > 0 && !yield(&c[i]) {
			return
		}
	}
}

// upTo returns the weight and the mean latency of the samples up to a level.
func (c curve) upTo(level float64) (count, mean float64) {
	for b := range c.bins {
		if b.level() <= level {
			count, mean = count+b.count, mean+b.sum
		}
	}
	return count, mean / count
}

// model is a back end that serves the levels up to slots in the base latency, and a higher one in level/slots times that.
type model struct {
	base, slots float64
	// spread is the standard deviation of a latency, as a share of its mean.
	spread float64
	// rises is the evidence that some of the work has met a queue, and isFlat that some has not, in standard errors.
	rises, isFlat float64
}

func (m *model) slowdown(level float64) float64 { return max(level/m.slots, 1) }

// fit returns the likeliest model for a curve with at least leastBelow samples, whose spread is about as given.
//
// It takes latencies to be gamma-distributed. For given slots, the best base is then the mean of latency/slowdown, and the misfit is
// the sum of the logarithms of the latencies that the model expects. It tries the slots from the lowest level to the highest.
func (c curve) fit(spread float64) (best model) {
	heaviest := samplesFor(modelError, spread)
	weight := func(b *bin) float64 { return b.count / (1 + b.count/heaviest) }
	// The sums are of the bins below the slots that are being tried, and of those above.
	var all, seen, latencyBelow, latencyPerLevelAbove, logLevelAbove float64
	for b := range c.bins {
		w := weight(b)
		all += w
		latencyPerLevelAbove += w * b.sum / b.levels
		logLevelAbove += w * math.Log(b.level())
	}
	above, least, first, last := all, math.Inf(1), math.NaN(), 0.0
	try := func(slots float64) {
		base := (latencyBelow + slots*latencyPerLevelAbove) / all
		last = all*math.Log(base) + logLevelAbove - above*math.Log(slots)
		if math.IsNaN(first) {
			first = last
		}
		if last < least && seen >= leastBelow {
			least, best = last, model{base: base, slots: slots}
		}
	}
	var level float64
	for b := range c.bins {
		// The best slots between two bins are where the flat line of those below meets the rising one of those above.
		if meet := latencyBelow / (all - above) * above / latencyPerLevelAbove; meet > level && meet < b.level() {
			try(meet)
		}
		level, seen = b.level(), seen+b.count
		try(level)
		w := weight(b)
		above -= w
		latencyBelow += w * b.sum / b.count
		latencyPerLevelAbove -= w * b.sum / b.levels
		logLevelAbove -= w * math.Log(level)
	}
	best.spread = c.spread(&best)
	best.rises, best.isFlat = math.Sqrt(2*(last-least))/best.spread, math.Sqrt(2*max(first-least, 0))/best.spread
	// Where the bend has another shape, the many samples above it would pull the base up.
	if count, mean := c.upTo(clearShare * best.slots); count >= plenty && mean < best.base {
		best.base, best.slots = mean, best.slots*mean/best.base
	}
	return best
}

// samplesFor returns how many make the standard error of a mean so small.
func samplesFor(noise, spread float64) float64 { return spread * spread / (noise * noise) }

// spread is at least that of exponential times. A queue evens single latencies out, but their mean is no surer for that.
func (c curve) spread(m *model) float64 {
	var count, variance float64
	for b := range c.bins {
		mean := m.base * m.slowdown(b.level())
		count += b.count
		variance += (b.squares-2*mean*b.sum)/(mean*mean) + b.count
	}
	return math.Sqrt(max(variance/count, 1))
}
