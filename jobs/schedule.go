package jobs

import (
	"hash/maphash"
	"math"
	"math/rand/v2"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/collection"
)

// This file chooses when a job comes back.
//
// A flow is the jobs that have the same keys, and that the same limit refuses. Its jobs return one behind the other, and the flows
// at one limit share that evenly, so a tenant's first job is not behind another's backlog.
// Each process spreads its jobs at the share of the rate that it has been getting, as the others spread theirs too.
// It errs on the fast side: a job that is early costs one more trip through the engine, but a permit for which no job has come is lost.

const (
	// surplus is how much faster than its share a process has jobs return.
	surplus, leastShare = 1.35, 1.0 / 64
	// A process that sends many jobs back may get few permits by chance, and would then spread its jobs far beyond the others'.
	// So its share is at least sentWeight of what it sends. That counts up to mostSent times the rate, as a fresh backlog goes at any speed.
	sentWeight, mostSent = 0.65, 3
	// A share begins at 1, with the weight of firstJobs, and follows the last shareMemory or so.
	firstJobs, shareMemory = 32, 200
	// longestGap is in permits: see noteAdmission.
	longestGap = 8
	// longestDelay lets a job hear of a limit that has been raised.
	longestDelay = time.Hour
	// A flow is remembered for flowLife after its last job is due. Beyond mostFlows, the one that ends first goes.
	flowLife, mostFlows = 10 * time.Second, 1 << 18
	// During an outage jobs return outageGap apart, after outageDelay at least and within outageSpread.
	outageGap, outageDelay, outageSpread = 10 * time.Millisecond, time.Second, 30 * time.Second
)

// flowKey and limitKey are hashes, so that keys of any length take no room. Two that collide only share a schedule.
type (
	flowKey  uint64
	limitKey uint64
)

var seed = maphash.MakeSeed()

func flowKeyOf(checks []pawl.Check, refuser limitKey) flowKey {
	key := uint64(refuser)
	for _, c := range checks {
		key = mix(key, maphash.String(seed, c.Key))
	}
	return flowKey(key)
}

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

type schedule struct {
	flows  collection.Map[flowKey, *flow]
	limits collection.Map[limitKey, *limit]
	byEnd  collection.Heap[*flow]
	// outageAt is when the last job that met a gate's error, or a full gate, returns.
	outageAt time.Time
}

type flow struct {
	collection.Position
	key flowKey
	// limit refuses its jobs, of which the last had that cost there.
	limit *limit
	cost  float64
	// lastAt is when its last job returns, and endsAt when it is forgotten.
	lastAt, endsAt time.Time
}

func (f *flow) Before(other *flow) bool { return f.endsAt.Before(other.endsAt) }

// line is about how long the jobs that wait for its limit take.
func (f *flow) line() time.Duration { return f.limit.timeFor(float64(f.limit.waiting) * f.cost) }

// limit is one key of a gate.
type limit struct {
	key limitKey
	// since is when it began to refuse jobs.
	since time.Time
	// flows counts those that it refuses, and waiting their jobs that stand in line.
	flows, waiting int
	// rate is in tokens a second, for all processes together.
	rate float64
	// Until admittedAt, this process has got so many of the offered tokens, and sent back jobs for so many. All three fade.
	got, offered, sent float64
	admittedAt         time.Time
	// sentLately is what it has sent back since then.
	sentLately float64
	// nextAt is when a job returns for the limit's next permit.
	nextAt time.Time
	// lastAt is when the last job would return if all were one flow.
	lastAt time.Time
}

// noteRefusal returns the flow of a job that a check has refused.
func (s *schedule) noteRefusal(key flowKey, by demand, d *pawl.Decision, now time.Time) *flow {
	s.forget(now)
	f := s.flows.Get(key)
	if f == nil {
		f = &flow{key: key, limit: s.limits.Get(by.limit)}
		s.flows.Put(key, f)
		if f.limit == nil {
			f.limit = &limit{key: by.limit, got: firstJobs * by.cost, offered: firstJobs * by.cost, admittedAt: now, since: now}
			s.limits.Put(by.limit, f.limit)
		}
		f.limit.flows++
	}
	f.cost = by.cost
	f.limit.learnRate(by.policy, d, f.cost)
	s.keep(f, now)
	return f
}

// learnRate reads a refusal, which has the time in which the limit regains what is in use. That gives too high a rate if a token is
// nearly there, or a window nearly over, so the lowest counts, and rises slowly. The refusal of a limit with a line includes the line.
func (l *limit) learnRate(policy pawl.Policy, d *pawl.Decision, cost float64) {
	const rise = 1.01
	if l.waiting > 0 {
		return
	}
	rate := cost / max(d.RetryAfter, outageGap).Seconds()
	if used := float64(d.Limit - d.Remaining); d.ResetAfter > 0 && used > 0 {
		rate = used / d.ResetAfter.Seconds()
	}
	if l.rate > 0 {
		rate = min(rate, rise*l.rate)
	}
	slowest, fastest := math.Inf(1), 0.0
	for _, rule := range policy.Rules() {
		if own := float64(rule.Rate.Count) / rule.Rate.Per.Seconds(); own > 0 {
			slowest, fastest = min(slowest, own), max(fastest, own)
		}
	}
	if fastest > 0 {
		rate = min(max(rate, slowest), fastest)
	}
	l.rate = rate
}

// timeFor is how long the limit takes to give so many tokens, or longestDelay.
func (l *limit) timeFor(tokens float64) time.Duration {
	return time.Duration(min(tokens/l.rate, longestDelay.Seconds()) * float64(time.Second))
}

func (s *schedule) keep(f *flow, now time.Time) {
	f.endsAt = later(f.lastAt, now).Add(flowLife)
	s.byEnd.Place(f)
}

func (s *schedule) forget(now time.Time) {
	for f := s.byEnd.First(); f != nil && (s.byEnd.Len() >= mostFlows || f.endsAt.Before(now)); f = s.byEnd.First() {
		s.byEnd.Remove(f)
		s.flows.Delete(f.key)
		f.limit.flows--
		if f.limit.flows == 0 {
			s.limits.Delete(f.limit.key)
		}
	}
}

// noteAdmission measures the process's share of those limits of a job that have lately refused another.
func (s *schedule) noteAdmission(demands []demand, now time.Time) {
	const kept = 1 - 1.0/shareMemory
	s.forget(now)
	for _, d := range demands {
		if l := s.limits.Get(d.limit); l != nil {
			// A long gap is a lull or the rest of a window, and says nothing of other processes.
			offered := min(now.Sub(l.admittedAt).Seconds()*l.rate, max(2*longestWait.Seconds()*l.rate, longestGap*d.cost))
			l.sent, l.sentLately = kept*l.sent+min(l.sentLately, mostSent*offered), 0
			l.got, l.offered, l.admittedAt = kept*l.got+d.cost, kept*l.offered+offered, now
		}
	}
}

// putBack returns how long a job is to stay away, whose limit has no permit before retryAfter.
func (s *schedule) putBack(key flowKey, now time.Time, retryAfter time.Duration) time.Duration {
	retryAfter = min(retryAfter, longestDelay)
	f := s.flows.Get(key)
	if f == nil { // It has been pushed out while the job waited.
		return retryAfter
	}
	l, soonest := f.limit, now.Add(retryAfter)
	// The permit of a slow limit is too far off to wait for, so one job comes back for just that.
	if retryAfter > longestWait && soonest.Sub(l.nextAt) > longestWait {
		l.nextAt, f.lastAt = soonest, later(f.lastAt, soonest)
		s.keep(f, now)
		return retryAfter
	}
	l.sentLately += f.cost
	share := min(max(surplus*l.got/l.offered, sentWeight*l.sent/l.offered, leastShare), 1)
	behind := func(last time.Time, jobs int) time.Duration {
		return later(last, soonest).Sub(now) + l.timeFor(float64(jobs)*f.cost/share)
	}
	behindAll := behind(l.lastAt, 1)
	after := min(behind(f.lastAt, l.flows), behindAll)
	l.lastAt = now.Add(min(behindAll, longestDelay))
	if after > longestDelay {
		return longestDelay - rand.N(longestDelay/2)
	}
	f.lastAt = now.Add(after)
	s.keep(f, now)
	return after
}

func (s *schedule) putBackInOutage(now time.Time) time.Duration {
	after := later(s.outageAt, now.Add(outageDelay)).Sub(now) + outageGap
	if after > outageSpread {
		return outageDelay + rand.N(outageSpread-outageDelay)
	}
	s.outageAt = now.Add(after)
	return after
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
