package adaptive

import (
	"math"
	"time"
)

const (
	// After a refusal, the rate is cutShare of what got through. The record of that has at least leastRecord admissions.
	cutShare, leastRecord = 0.95, 20
	// The cut is made good in a round, and the rate then rises ever faster. A round has roundAdmissions, so refusals are a few in a hundred.
	// It lasts for leastRound, and for a multiple of the pause that a refusal has asked for, or of the time for which refusals went on.
	roundAdmissions, leastRound, roundPauses, roundOutages = 60, time.Second, 12, 8
	// Until the second cut, the rate doubles with so many admissions, but no more often than once in quickRound.
	quickAdmissions, quickRound = 5, 200 * time.Millisecond
	// Up to mostStrays refusals at a rate that has passed before are let go, as they may have nothing to do with it.
	mostStrays = 4
	// Each further refusal in a row makes the gap so much longer, up to longestGap.
	backOffFactor, longestGap = 1.15, 30 * time.Second
)

// Exchange is a request that has had its answer. WasHeld is set if it had waited for the pace.
type Exchange struct {
	Sent, Answered time.Duration
	Cost           int64
	WasHeld        bool
}

// Pace finds the rate at which an upstream takes requests, from its refusals. The zero Pace has no limit until the first.
//
// A limit is spent at each refusal, so what it admits between two is its rate. Refusals in a row are one event, as when a window is spent
// until its end: they slow the requests down only until one passes.
type Pace struct {
	// base is the rate, in tokens a second, as of the cut at the time cutAt. It is 0 before the first.
	base         float64
	cuts         int
	cutAt, round time.Duration
	// passed is what has got through since then, and record what did before. The latest answer came at answeredAt.
	passed, record flow
	answeredAt     time.Duration
	// growth counts the admissions since the cut that were held: only they show that more is wanted.
	growth float64
	// inARow counts the refusals since the last admission. The latest came at refusedAt, and took roundTrip.
	inARow               int
	refusedAt, roundTrip time.Duration
	// strays counts the refusals that have been let go since the cut.
	strays int
	// hadOutage is set if the cut began with several.
	hadOutage bool
}

type flow struct{ tokens, seconds float64 }

func (p *Pace) rate(now time.Duration) float64 {
	since := float64(now - p.cutAt)
	if p.cuts == 1 {
		return p.base * math.Exp2(min(p.growth/quickAdmissions, since/float64(max(quickRound, (p.round-leastRound)/roundPauses)), 60))
	}
	rounds := min(p.growth/roundAdmissions, since/float64(p.round), 30)
	return p.base * math.Pow(cutShare, -rounds*rounds)
}

// Gap returns the time to leave after a request of some cost.
func (p *Pace) Gap(now time.Duration, cost int64) time.Duration {
	if p.base == 0 {
		return 0
	}
	gap := float64(cost) / p.rate(now) * float64(time.Second)
	if p.inARow > 1 {
		gap = max(gap, min(max(gap, float64(p.roundTrip))*math.Pow(backOffFactor, float64(p.inARow-1)), float64(longestGap)))
	}
	return time.Duration(min(gap, math.MaxInt64/4))
}

// count adds the time since the last answer. That in which the client had nothing to send says nothing about the limit.
func (p *Pace) count(e Exchange) {
	elapsed := max(e.Answered-p.answeredAt, 0)
	switch {
	case p.base == 0: // Only about the last second counts.
		p.passed.tokens *= math.Exp(-elapsed.Seconds())
	case e.WasHeld:
		p.passed.seconds += elapsed.Seconds()
	default:
		p.passed.seconds += min(elapsed, p.Gap(e.Answered, e.Cost)).Seconds()
	}
	p.answeredAt = e.Answered
}

// Admitted records a request that has passed.
func (p *Pace) Admitted(e Exchange) {
	p.count(e)
	p.passed.tokens += float64(e.Cost)
	if e.Sent <= p.refusedAt {
		if p.cuts == 1 && e.Sent <= p.cutAt { // It left before there was a pace, and its answer has been overtaken.
			p.base += float64(e.Cost)
		}
		return
	}
	if p.inARow > 1 {
		p.round, p.hadOutage = max(p.round, roundOutages*(p.refusedAt-p.cutAt)), true
	}
	p.inARow = 0
	if e.WasHeld {
		p.growth++
	}
}

// Refused records a request that has not passed, and the pause that its answer asks for.
func (p *Pace) Refused(e Exchange, pause time.Duration) {
	p.count(e)
	if p.base != 0 && e.Sent <= p.refusedAt { // It left before the last refusal came, and says nothing new.
		return
	}
	if p.inARow == 0 && p.cuts > 1 && pause == 0 && p.strays < mostStrays && p.rate(e.Answered) <= p.base/cutShare {
		p.strays++
		return
	}
	p.inARow, p.refusedAt, p.roundTrip = p.inARow+1, e.Answered, e.Answered-e.Sent
	if p.inARow > 1 {
		return
	}
	if p.base == 0 {
		p.base = max(p.passed.tokens, float64(e.Cost))
	} else {
		p.base = max(cutShare*p.limit(e), float64(e.Cost)/longestGap.Seconds())
	}
	p.cutAt, p.cuts, p.passed, p.growth, p.strays, p.hadOutage = e.Answered, p.cuts+1, flow{}, 0, 0, false
	p.round = max(leastRound, roundPauses*min(pause, time.Minute), p.round/4*3)
}

// limit adds what has passed to the record, and returns the rate that the upstream seems to take.
func (p *Pace) limit(refused Exchange) float64 {
	r, rate := &p.record, p.rate(refused.Answered)
	kept := min(max(leastRecord*float64(refused.Cost)-p.passed.tokens, 0)/max(r.tokens, 1), 1)
	r.tokens, r.seconds = kept*r.tokens+p.passed.tokens, kept*r.seconds+p.passed.seconds
	mean := min(r.tokens/max(r.seconds, 1e-9), rate)
	switch {
	case rate <= p.base/cutShare:
		return mean
	case p.hadOutage: // A window lets any rate through, until it is spent.
		return min(math.Sqrt(mean*rate), mean/cutShare)
	}
	return math.Sqrt(mean * rate) // For part of the time, less was sent than could have passed.
}
