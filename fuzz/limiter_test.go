package fuzz

import (
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
)

// horizon is where a script stops: later times and deeper debts are beyond what pawl keeps exact.
const horizon = 20 * 365 * 24 * time.Hour

func FuzzGCRA(f *testing.F)           { fuzzPolicy(f, gcra) }
func FuzzTokenBucket(f *testing.F)    { fuzzPolicy(f, tokenBucket) }
func FuzzIntervalBucket(f *testing.F) { fuzzPolicy(f, intervalBucket) }
func FuzzLeakyBucket(f *testing.F)    { fuzzPolicy(f, leakyBucket) }
func FuzzFixedWindow(f *testing.F)    { fuzzPolicy(f, fixedWindow) }
func FuzzSlidingWindow(f *testing.F)  { fuzzPolicy(f, slidingWindow) }
func FuzzWarmUp(f *testing.F)         { fuzzPolicy(f, warmUp) }
func FuzzChangeOfKind(f *testing.F)   { fuzzPolicy(f, anyWord) }

func FuzzUnlimited(f *testing.F) {
	fuzzPolicy(f, func(s *script) pawl.Policy { return choice.OneOf(s, pawl.Unlimited(), gcra(s)) })
}

func FuzzAll(f *testing.F) {
	fuzzPolicy(f, func(s *script) pawl.Policy {
		return pawl.All(pawl.GCRA(smallRate(s), s.Scaled(20)), slidingWindow(s), pawl.FixedWindow(smallRate(s)))
	})
}

func rate(s *script) pawl.Rate {
	per := choice.OneOf(s, time.Second, time.Minute, 24*time.Hour, time.Duration(s.Scaled(int64(time.Hour))))
	return pawl.Rate{Count: s.Scaled(min(10*int64(per), 1e12)), Per: per}
}

func smallRate(s *script) pawl.Rate {
	return pawl.Rate{Count: s.Scaled(30), Per: choice.OneOf(s, time.Second, 1234567891, time.Minute)}
}

func rateOrZero(s *script) pawl.Rate {
	r := rate(s)
	r.Count *= min(s.Below(16), 1)
	return r
}

func gcra(s *script) pawl.Policy        { return pawl.GCRA(rateOrZero(s), s.Scaled(10_000)) }
func tokenBucket(s *script) pawl.Policy { return pawl.TokenBucket(rateOrZero(s), s.Scaled(10)) }
func intervalBucket(s *script) pawl.Policy {
	return pawl.IntervalBucket(rateOrZero(s), s.Scaled(10_000))
}
func leakyBucket(s *script) pawl.Policy   { return pawl.LeakyBucket(rate(s), s.Below(6)) }
func fixedWindow(s *script) pawl.Policy   { return pawl.FixedWindow(rate(s)) }
func slidingWindow(s *script) pawl.Policy { return pawl.SlidingWindow(smallRate(s), int(s.Scaled(12))) }

func warmUp(s *script) pawl.Policy {
	return pawl.WarmUp(pawl.PerSecond(10+s.Below(20)), time.Second+time.Duration(s.Below(int64(time.Second))))
}

func anyWord(s *script) pawl.Policy {
	return choice.OneOf(s, gcra, tokenBucket, intervalBucket, leakyBucket, fixedWindow)(s)
}

// models is a policy under one bias. It is empty for Unlimited.
type models []model

func (ms models) apply(change func(int, model) model) models {
	next := make(models, len(ms))
	for i, m := range ms {
		next[i] = change(i, m)
	}
	return next
}

func (ms models) limit() int64 {
	limit := int64(math.MaxInt64)
	for _, m := range ms {
		limit = min(limit, m.limit())
	}
	return limit
}

func (ms models) earliest(from time.Duration, n int64) time.Duration {
	if n < 0 || n > ms.limit() {
		return never
	}
	for _, m := range ms {
		from = max(from, m.earliest(n))
	}
	return from
}

func (ms models) freshAt(from time.Duration) time.Duration {
	for _, m := range ms {
		from = max(from, m.earliest(m.limit()))
	}
	return from
}

// trial plays a script on a limiter, and has the models follow its decisions.
type trial struct {
	t       *testing.T
	s       *script
	limiter *pawl.Limiter
	start   time.Time
	paused  time.Duration
	state
	bookings []booking
	changes  int
	// unsure is set if a pause has hidden what became of lastBooked. The models then cannot follow a change of policy.
	unsure bool
}

type state struct {
	lenient, strict models
	// version names the latest change that stands.
	version    int
	lastBooked time.Duration
}

type booking struct {
	pawl.Reservation
	act     time.Duration
	before  state
	version int
}

func fuzzPolicy(f *testing.F, policy func(*script) pawl.Policy) {
	play(f, func(t *testing.T, s *script) {
		tr := &trial{t: t, s: s, start: time.Now()}
		time.Sleep(time.Duration(s.Scaled(int64(time.Minute))))
		tr.limiter = check.Must(pawl.New(pawl.Unlimited()))
		tr.setPolicy(policy(s))
		for s.More() && tr.inRange() {
			tr.step(policy)
		}
	})
}

func (tr *trial) now() time.Duration { return time.Since(tr.start) }

func (tr *trial) inRange() bool {
	fresh := tr.strict.freshAt(tr.now())
	return fresh < horizon || tr.now() < horizon && tr.limiter.Policy().Rules()[0].Rate.Count == 0
}

func (tr *trial) change(f func(int, model) model) {
	tr.changes++
	tr.state = state{tr.lenient.apply(f), tr.strict.apply(f), tr.changes, tr.lastBooked}
}

func (tr *trial) step(policy func(*script) pawl.Policy) {
	s, l, now := tr.s, tr.limiter, tr.now()
	rate := l.Policy().Rules()[0].Rate
	n := s.Scaled(min(tr.strict.limit(), 1e12))
	span := time.Duration(s.Scaled(int64(min(4*float64(n)*float64(rate.Per)/float64(max(rate.Count, 1)), 1e16)) + 1))
	switch s.Below(16) {
	case 0, 1, 2:
		time.Sleep(span)
	case 3:
		tr.probeRetry(n)
	case 4:
		l.Refund(n)
		tr.change(func(_ int, m model) model { return m.refund(now, n) })
		tr.bookings = nil // A refund can recreate the state that a booking left.
		// A fresh state remembers no booking.
		freshAt := now + l.Take(0).ResetAfter
		tr.unsure = tr.unsure || freshAt == tr.paused && tr.lastBooked > now
		tr.lastBooked = min(tr.lastBooked, freshAt)
	case 5:
		l.Charge(2 * n)
		tr.change(func(_ int, m model) model { return m.charge(now, 2*n) })
	case 6:
		tr.cancel()
	case 7:
		if s.Below(2) == 0 {
			tr.setPolicy(policy(s))
		} else {
			l.PauseUntil(time.Now().Add(span))
			tr.paused = max(tr.paused, now+span)
		}
	case 8:
		peek := l.Peek()
		check.Equal(tr.t, "Allow after Peek", l.Allow(), peek.Allowed)
		peek.Remaining = l.Take(0).Remaining
		peek.ResetAfter = l.Take(0).ResetAfter
		tr.follow(peek, 1, 0)
	case 9, 10, 11:
		before, r := tr.state, l.Reserve(n, 2*span)
		tr.follow(r.Decision, n, 2*span)
		if r.Delay > 0 {
			tr.bookings = append(tr.bookings, booking{r, now + r.Delay, before, tr.version})
		}
	default:
		n = choice.OneOf(s, n, n, 1, -n, n+1)
		tr.follow(l.Take(n), n, 0)
	}
}

func (tr *trial) setPolicy(p pawl.Policy) {
	if was, now := tr.limiter.Policy().Rules(), p.Rules(); len(now) == 3 && len(was) == 3 { // Rules pair up by their periods, and these models by position.
		rate := func(i int) pawl.Rate { return pawl.Rate{Count: now[i].Rate.Count, Per: was[i].Rate.Per} }
		p = pawl.All(pawl.GCRA(rate(0), now[0].Param), pawl.SlidingWindow(rate(1), int(now[1].Param)), pawl.FixedWindow(rate(2)))
	}
	if p == tr.limiter.Policy() || tr.unsure {
		return
	}
	fullAt := tr.now() + tr.limiter.Take(0).ResetAfter
	if err := tr.limiter.SetPolicy(p); err != nil {
		check.Is(tr.t, err, pawl.ErrInvalid, "too large")
		return
	}
	rules, now := p.Rules(), tr.now()
	tr.bookings = nil
	switch {
	case p == pawl.Unlimited():
		tr.state = state{}
	case len(tr.strict) > 0:
		if kind := rules[len(rules)-1].Kind; len(rules) > 1 || kind == pawl.KindSlidingWindow || kind == pawl.KindWarmUp {
			now = max(now, tr.lastBooked)
		} else if tr.paused > now && (fullAt > tr.paused || fullAt == now) {
			now = tr.paused
		}
		tr.change(func(i int, m model) model { return m.carry(now, rules[i]) })
	default:
		for _, r := range rules {
			tr.lenient, tr.strict = append(tr.lenient, newModel(r, lenient)), append(tr.strict, newModel(r, strict))
		}
	}
}

func (tr *trial) cancel() {
	if len(tr.bookings) == 0 {
		return
	}
	i := len(tr.bookings) - int(tr.s.Scaled(int64(len(tr.bookings))))
	b := tr.bookings[i]
	b.Cancel()
	if b.version == tr.version && tr.now() < b.act {
		tr.state = b.before
	}
	tr.bookings[i].version = -1
}

// probeRetry checks that RetryAfter is the least wait, to the nanosecond.
func (tr *trial) probeRetry(n int64) {
	d := tr.limiter.Take(n)
	tr.follow(d, n, 0)
	if d.RetryAfter == 0 || d.RetryAfter > horizon {
		return
	}
	time.Sleep(d.RetryAfter - 1)
	check.Equal(tr.t, "a nanosecond early", tr.limiter.Take(n).RetryAfter, 1)
	time.Sleep(time.Nanosecond)
	d = tr.limiter.Take(n)
	check.Equal(tr.t, "on time", d.Allowed, true)
	tr.follow(d, n, 0)
}

// follow checks a decision against the models, and charges them if it admitted.
func (tr *trial) follow(d pawl.Decision, n int64, maxWait time.Duration) {
	now := tr.now()
	from := max(now, tr.paused)
	soonest, latest := tr.lenient.earliest(from, n), tr.strict.earliest(from, n)
	// The request passes if it can act by this time.
	reach := now + maxWait
	queue := never
	if r := tr.limiter.Policy().Rules()[0]; r.Kind == pawl.KindLeakyBucket {
		queue = time.Duration(ceil(big.NewRat(r.Param*int64(r.Rate.Per), r.Rate.Count)).Num().Int64())
		reach = min(reach, from+queue)
	}
	act := now + d.Delay
	switch {
	case d.Allowed:
		tr.require(d, "the permit is in time", act <= reach && d.RetryAfter == 0 && !d.Never)
		tr.require(d, "the permit is neither early nor late", soonest <= act && act <= latest)
		tr.change(func(_ int, m model) model { return m.charge(act, n) })
		tr.lastBooked = max(tr.lastBooked, act)
	case d.Never:
		tr.require(d, "it can never pass", latest > horizon && d.RetryAfter == 0)
	default:
		tr.require(d, "the refusal is true", latest > reach && d.RetryAfter > 0 && d.Delay == 0)
		tr.require(d, "RetryAfter is long enough", d.RetryAfter >= soonest-now-maxWait)
		tr.require(d, "RetryAfter is no longer", d.RetryAfter <= latest-now-min(maxWait, queue))
	}
	tr.checkBalance(d, now, from)
}

func (tr *trial) checkBalance(d pawl.Decision, now, from time.Duration) {
	tr.require(d, "Limit", d.Limit == tr.strict.limit() && d.Remaining >= 0 && d.Remaining <= d.Limit)
	tr.require(d, "Remaining is there", d.Remaining == 0 || tr.lenient.earliest(from, d.Remaining) <= now)
	tr.require(d, "no more is there", d.Remaining == d.Limit || tr.strict.earliest(from, d.Remaining+1) > now)
	if latest := tr.strict.freshAt(from); latest < horizon {
		tr.require(d, "ResetAfter is long enough", now+d.ResetAfter >= tr.lenient.freshAt(from))
		cools := tr.limiter.Policy().Rules()[0].Kind == pawl.KindWarmUp
		tr.require(d, "ResetAfter is no longer", cools || now+d.ResetAfter <= latest)
	}
}

func (tr *trial) require(d pawl.Decision, claim string, holds bool) {
	tr.t.Helper()
	if !holds {
		tr.t.Fatalf("%q at %v: not so that %s: %+v\nlenient %+v\nstrict %+v", tr.limiter.Policy(), tr.now(), claim, d, tr.lenient, tr.strict)
	}
}

// FuzzHostileNumbers gives every constructor and verb any number at all.
func FuzzHostileNumbers(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		number := func() int64 {
			return choice.OneOf(s, s.Scaled(math.MaxInt64), s.Scaled(1e4), s.Scaled(1e12), 0, -1, math.MaxInt64, math.MinInt64)
		}
		policy := func() pawl.Policy {
			r, n := choice.OneOf(s, pawl.Rate{Count: number(), Per: time.Duration(number())}, rate(s), rate(s)), number()
			return choice.OneOf(s, pawl.GCRA(r, n), pawl.IntervalBucket(r, n), pawl.LeakyBucket(r, n), pawl.FixedWindow(r),
				pawl.SlidingWindow(r, int(n)), pawl.WarmUp(r, time.Duration(n)), pawl.Unlimited())
		}
		l := check.Must(pawl.New(pawl.Unlimited(), choice.OneOf(s, nil, []pawl.Option{pawl.Sharded()})...))
		for s.More() {
			d := l.Peek()
			switch s.Below(6) {
			case 0:
				_ = l.SetPolicy(choice.OneOf(s, policy(), pawl.All(policy(), policy())))
			case 1:
				l.Charge(number())
			case 2:
				l.Refund(number())
			case 3:
				d = l.TakeAt(time.Now().Add(time.Duration(number())), number())
			case 4:
				l.Allow()
				time.Sleep(time.Duration(s.Scaled(1e15)))
			default:
				d = l.Reserve(number(), time.Duration(number())).Decision
			}
			if d.Remaining < 0 || d.Remaining > d.Limit || min(d.Delay, d.RetryAfter, d.ResetAfter) < 0 || (d.RetryAfter > 0) == (d.Allowed || d.Never) {
				t.Fatalf("%q gave %+v", l.Policy(), d)
			}
		}
	})
}
