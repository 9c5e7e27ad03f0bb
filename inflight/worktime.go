package inflight

import (
	"math"
	"time"

	"github.com/pawl/pawl/internal/tick"
)

const (
	// samplesToLearn is how many times it takes for a new speed to show in a workTime.
	samplesToLearn = 16
	// estimateLife is the least time for which one lasts without a sample.
	estimateLife = time.Minute
)

// workTime is how long work has taken lately.
type workTime struct {
	// mean and deviation are smoothed as TCP smooths a round trip.
	mean, deviation time.Duration
	// These are the means of the logarithms of the time, and of the time from one free place to the next. Refusals go by them,
	// as one slow piece of work hardly moves them.
	logTime, logTurnover float64
	samples              int
	sampledAt            time.Duration
}

func (t *workTime) add(now, took time.Duration, places int) {
	if !t.isFresh(now) {
		*t = workTime{}
	}
	t.samples, t.sampledAt = min(t.samples+1, samplesToLearn/2), now
	off, logTime := max(took, 0)-t.mean, math.Log(float64(max(took, 1)))
	t.mean += off / time.Duration(t.samples)
	if t.samples > 1 {
		t.deviation += (off.Abs() - t.deviation) / time.Duration(t.samples)
	}
	t.logTime += (logTime - t.logTime) / float64(t.samples)
	t.logTurnover += (logTime - math.Log(float64(places)) - t.logTurnover) / float64(t.samples)
}

func (t *workTime) isFresh(now time.Duration) bool {
	return (now-t.sampledAt)/10 <= max(t.mean, estimateLife/10)
}

func (t *workTime) isKnown(now time.Duration) bool { return t.samples > 1 && t.isFresh(now) }

func fromLog(nanos float64) time.Duration {
	return time.Duration(math.Round(min(math.Exp(nanos), 1<<61)))
}

// ample returns a time within which nearly all work ends.
func (t *workTime) ample() time.Duration { return min(t.mean, 1<<60) + 4*min(t.deviation, 1<<60) }

// needs returns the time to leave for the work of a caller with so much patience. Under overload, all who are served have just that left.
// So it is ample, as far as the caller can afford that.
func (t *workTime) needs(patience time.Duration) time.Duration {
	return max(fromLog(t.logTime), min(t.ample(), patience/4*3))
}

// wait returns about how long it takes until so many places have come free.
func (t *workTime) wait(places int) time.Duration {
	return tick.Duration(tick.Mul(uint64(places), uint64(fromLog(t.logTurnover))))
}
