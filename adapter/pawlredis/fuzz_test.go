//go:build unix

package pawlredis

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
	"github.com/pawl/pawl/internal/testkit/layered"
	"github.com/pawl/pawl/quota"
)

const micro = time.Microsecond

// onStageTime runs the local half of a comparison in a bubble whose clock starts as a stage's does.
func onStageTime(t *testing.T, run func()) {
	synctest.Test(t, func(*testing.T) {
		time.Sleep(time.Until(stageEpoch))
		run()
	})
}

// inMicros rounds a local decision's times up, as the server's clock must.
func inMicros(d pawl.Decision) pawl.Decision {
	for _, wait := range []*time.Duration{&d.Delay, &d.RetryAfter, &d.ResetAfter} {
		*wait = time.Duration(microsUp(*wait)) * micro
	}
	return d
}

// move is one verb, after a sleep, with the local limiter's answer.
type move struct {
	sleep time.Duration
	op    op
	want  pawl.Decision
}

// regime is the range of one fuzz target.
type regime struct {
	policy pawl.Policy
	pauses int
}

func (r regime) steps(s *choice.Script, l *pawl.Limiter) (steps []move) {
	for s.More() && time.Since(stageEpoch) < 365*24*time.Hour {
		rate, limit := l.Policy().Rules()[0].Rate, l.Peek().Limit
		span := func() time.Duration { return time.Duration(s.Scaled(int64(3*rate.Per/micro)+1)-1) * micro }
		// Sleep to the very microsecond at which the answer changes, too.
		edge := inMicros(l.Peek()).RetryAfter
		next := move{sleep: choice.OneOf(s, 0, 0, span(), edge, max(edge-micro, 0)), op: op{verb: verbTake, n: s.Scaled(limit + 1)}}
		time.Sleep(next.sleep)
		switch o, verb := &next.op, s.Below(12); {
		case verb == 0:
			o.verb, o.n = verbCharge, s.Scaled(4*limit)
			l.Charge(o.n)
		case verb == 1:
			l.Refund(o.n)
			o.verb, o.n = verbCharge, -o.n
		case verb == 2 && r.pauses > 0:
			o.verb, o.n, r.pauses = verbPause, span().Microseconds(), r.pauses-1
			l.PauseUntil(time.Now().Add(time.Duration(o.n) * micro))
		default:
			o.maxWait = choice.OneOf(s, 0, span())
			next.want = check.Must(l.Decide(ctx, pawl.Request{Cost: o.n, MaxWait: o.maxWait}))
		}
		if next.op.verb != verbTake {
			next.want = l.Peek()
		}
		if l.Peek().ResetAfter > 20*365*24*time.Hour { // Beyond this, the two stop counting debt at different depths.
			break
		}
		steps = append(steps, next)
	}
	return steps
}

func compareWithLocal(f *testing.F, choose func(*choice.Script) regime) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		r := choose(s)
		p := r.policy
		if _, err := compile(p); err != nil {
			t.Skip(err)
		}
		var steps []move
		onStageTime(t, func() { steps = r.steps(s, check.Must(pawl.New(p))) })

		stage.rewind()
		l, history := stage.limiter(t, p), []string{p.String()}
		for _, step := range steps {
			history = append(history, fmt.Sprintf("+%v %+v", step.sleep, step.op))
			stage.sleep(step.sleep)
			got := l.do("key", step.op)
			if step.op.verb != verbTake {
				got = l.do("key", op{verb: verbPeek, n: 1})
			}
			if want := inMicros(step.want); got != want {
				t.Fatalf("%s\n got %+v\nwant %+v", strings.Join(history, "\n"), got, want)
			}
			if life := stage.expiresIn("key"); got.ResetAfter > 0 && (life < got.ResetAfter || life >= got.ResetAfter+ms) {
				t.Fatalf("%s\nthe key expires in %v, and is fresh in %v", strings.Join(history, "\n"), life, got.ResetAfter)
			}
		}
	})
}

// FuzzAnyRate has single rules whose tokens accrue between microseconds, up to the ends of the range.
func FuzzAnyRate(f *testing.F) {
	compareWithLocal(f, func(s *choice.Script) regime {
		per := choice.OneOf(s, time.Second, time.Hour, 30*24*time.Hour, time.Duration(s.Scaled(1e11))*micro)
		rate := pawl.Rate{Count: s.Scaled(min(int64(per), 1e12)), Per: per}
		// The local limiter may be a nanosecond ahead of exact arithmetic, unless a nanosecond holds a whole number of its ticks.
		smooth := pawl.Rate{Count: s.Scaled(8), Per: time.Duration(s.Scaled(int64(time.Hour)))}
		wide := s.Scaled(1e8)
		p := choice.OneOf(s, pawl.GCRA(smooth, s.Scaled(1e8)), pawl.GCRA(pawl.Rate{Count: smooth.Count * wide, Per: time.Duration(wide*s.Scaled(1e7)) * micro}, wide),
			pawl.GCRA(pawl.PerSecond(0), s.Scaled(100)), pawl.IntervalBucket(rate, s.Scaled(1e8)), pawl.FixedWindow(rate), pawl.SlidingWindow(rate, int(s.Scaled(50))))
		return regime{policy: p, pauses: 2}
	})
}

// grain is fine enough for three changes of rate to leave every time a whole microsecond.
const grain = 4096 * micro

func evenRate(s *choice.Script) pawl.Rate {
	return pawl.Rate{Count: 1 << s.Below(4), Per: 64 * grain}
}

func evenBucket(s *choice.Script) pawl.Policy {
	return choice.OneOf(s, pawl.GCRA(evenRate(s), s.Scaled(20)), pawl.IntervalBucket(evenRate(s), s.Scaled(20)),
		pawl.FixedWindow(evenRate(s)), pawl.LeakyBucket(evenRate(s), s.Below(6)))
}

func FuzzAll(f *testing.F) {
	compareWithLocal(f, func(s *choice.Script) regime {
		p := pawl.All(evenBucket(s), pawl.SlidingWindow(pawl.Rate{Count: s.Scaled(20), Per: 96 * grain}, 1<<s.Below(5)), choice.OneOf(s, pawl.Unlimited(), evenBucket(s)))
		return regime{policy: p, pauses: 2}
	})
}

// FuzzLayers holds the scripts to the naive model, and to every answer of local tables.
func FuzzLayers(f *testing.F) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		var want []string
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(stageEpoch))
			want = layered.Play(t, *s, layered.Subject{Sleep: time.Sleep, NewGate: func(_ string, p pawl.Policy) pawl.Gate {
				return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](p)))
			}})
		})
		stage.rewind()
		nodes := forgetfulNodes{stage: stage, t: t}
		sameLogs(t, want, layered.Play(t, *s, layered.Subject{
			NewGate: func(name string, p pawl.Policy) pawl.Gate { return nodes.add(name, p) },
			Sleep:   nodes.sleep,
		}))
	})
}

// forgetfulNodes are limiters that forget their refusals at each sleep, as a refusal from memory asks no other check.
type forgetfulNodes struct {
	stage    *stage
	t        *testing.T
	limiters []*Limiter
}

func (n *forgetfulNodes) add(name string, p pawl.Policy) *Limiter {
	l := n.stage.limiter(n.t, p)
	l.prefix, n.limiters = keyPrefix(limiterKeys, name), append(n.limiters, l)
	return l
}

func (n *forgetfulNodes) sleep(d time.Duration) {
	n.stage.sleep(d)
	for _, l := range n.limiters {
		clear(l.refusals[:])
	}
}

func sameLogs(t *testing.T, want, log []string) {
	for i, got := range log {
		if got != want[i] {
			t.Fatalf("%s\n got %s\nwant %s", strings.Join(want[:i], "\n"), got, want[i])
		}
	}
}

// FuzzQuota compares the store with quota.Memory.
func FuzzQuota(f *testing.F) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		config := quota.Config{Default: choice.OneOf(s, "even", "none"), Tiers: []quota.Tier{
			{Name: "window", Allowance: policy("fixed-window 7/2s")}, {Name: "even", Allowance: policy("4/s burst 5")},
			{Name: "none"}, {Name: "all", Allowance: pawl.Unlimited()}, {Name: "month", Allowance: policy("calendar 20/month in Asia/Kolkata")},
		}}
		if s.Below(2) == 1 {
			config.Shared, config.Tiers[1].Headroom = policy("5/s burst 12"), 4
		}
		play := func(s choice.Script, q *quota.Quota, sleep func(time.Duration)) (log []string) {
			tickets := make([]pawl.Ticket, 3)
			for s.More() {
				sleep(choice.OneOf(&s, 0, 0, time.Duration(s.Scaled(2000))*ms, 0, 0, 0, 0, 20*24*time.Hour))
				account, n := choice.OneOf(&s, "a", "b"), choice.OneOf(&s, s.Scaled(14), 1, 2, 3, -1, maxExact-20)
				switch ticket := &tickets[s.Below(3)]; s.Below(14) {
				case 2, 3, 4:
					*ticket = check.Must(pawl.DecideAll(ctx, pawl.Check{Gate: q, Key: account, Cost: n}))
					log = append(log, fmt.Sprintf("ticket for %d: %+v", n, ticket.Decision))
				case 5, 6, 7:
					actual := choice.OneOf(&s, 0, s.Scaled(14))
					log = append(log, fmt.Sprint("settle ", actual, ticket.Settle(ctx, 0, actual)))
				case 8:
					n = s.Scaled(14)
					verb := choice.OneOf(&s, q.Charge, q.Refund, func(ctx context.Context, account string, _ int64) error { return q.Reset(ctx, account) })
					log = append(log, fmt.Sprint("adjust ", n, verb(ctx, account, n)))
				case 0:
					log = append(log, fmt.Sprint("top up ", n, q.TopUp(ctx, account, n, choice.OneOf(&s, "", "x", "y"))))
				case 1:
					log = append(log, fmt.Sprint("move ", q.Move(ctx, account, choice.OneOf(&s, config.Tiers...).Name)))
				default:
					log = append(log, fmt.Sprintf("take %d: %+v", n, take(q, account, n)))
				}
				log = append(log, fmt.Sprint(account, check.Must(q.Balance(ctx, account))))
			}
			return log
		}
		var want []string
		onStageTime(t, func() { want = play(*s, check.Must(quota.New(config)), time.Sleep) })
		stage.rewind()
		sameLogs(t, want, play(*s, stage.quota(config), stage.sleep))
	})
}

// FuzzShortcut runs the script with and without its shortcut, on a clock that may step back.
func FuzzShortcut(f *testing.F) {
	stage := newStage(f)
	without := newScripts(func(source string) string { return strings.Replace(onStage(source), "#policy ~= 40", "true", 1) })
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		rate := pawl.Rate{Count: s.Scaled(1e9), Per: time.Duration(s.Scaled(1e11)) * micro}
		p := choice.OneOf(s, pawl.GCRA(rate, s.Scaled(1e9)), pawl.IntervalBucket(rate, s.Scaled(1e9)), pawl.LeakyBucket(rate, 3))
		compiled, err := compile(p)
		if err != nil {
			t.Skip(err)
		}
		stage.rewind()
		short, long := stage.limiter(t, p), stage.limiter(t, p)
		for long.scripts = without; s.More(); {
			stage.sleep(time.Duration(s.Scaled(rate.Per.Microseconds())) * choice.OneOf(s, micro, micro, 0, -micro))
			o := op{verb: verbTake, n: s.Scaled(compiled.limit + 1)}
			outcome := func(l *Limiter, key string) string {
				return fmt.Sprintf("%+v %x %v", l.do(key, o), stage.Admin.Get(ctx, key).Val(), stage.expiresIn(key))
			}
			check.Equal(t, p.String(), outcome(short, "short"), outcome(long, "long"))
		}
	})
}
