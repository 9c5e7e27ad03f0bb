//go:build unix

package pawlredis

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
	"github.com/pawl/pawl/internal/testkit/planned"
	"github.com/pawl/pawl/quota"
)

// FuzzPlans holds limiters and quotas to the naive model of plans, and to every answer of local tables and quota.Memory.
func FuzzPlans(f *testing.F) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		stage.rewind()
		nodes := forgetfulNodes{stage: stage, t: t}
		limiters := planned.Play(t, *s, planned.Subject{
			NewGate: func(name string, p pawl.Policy) (pawl.Gate, func(string)) {
				l := nodes.add(name, p)
				return l, func(key string) { check.Is(t, l.Reset(ctx, key), nil) }
			},
			Sleep: nodes.sleep,
		})
		stage.rewind()
		accounts := planned.PlayQuota(t, *s, planned.QuotaSubject{
			NewQuota: func(c quota.Config) *quota.Quota { return stage.quota(c, OnError(func(error) {})) },
			Sleep:    stage.sleep,
		})

		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(stageEpoch))
			sameLogs(t, planned.Play(t, *s, planned.Subject{
				NewGate: func(_ string, p pawl.Policy) (pawl.Gate, func(string)) {
					keys := check.Must(pawl.NewKeyed[string](p))
					return pawl.KeyedGate(keys), keys.Reset
				},
				Sleep: time.Sleep,
			}), limiters)
		})
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(stageEpoch))
			sameLogs(t, planned.PlayQuota(t, *s, planned.QuotaSubject{
				NewQuota: func(c quota.Config) *quota.Quota { return check.Must(quota.New(c)) },
				Sleep:    time.Sleep,
			}), accounts)
		})
	})
}

// FuzzChangeOfPolicy compares SetPolicy on Redis with the plans of a local table. Unlike FuzzPlans, it has pauses.
func FuzzChangeOfPolicy(f *testing.F) {
	stage := newStage(f)
	choice.Fuzz(f, func(t *testing.T, s *choice.Script) {
		policies := make([]pawl.Policy, 4)
		for i := range policies {
			window := pawl.Rate{Count: s.Scaled(20), Per: 96 * grain}
			policies[i] = choice.OneOf(s, evenBucket(s), pawl.SlidingWindow(window, 3),
				pawl.All(pawl.GCRA(evenRate(s), s.Scaled(20)), pawl.FixedWindow(window)))
		}
		play := func(s choice.Script, to func(pawl.Policy) pawl.Gate, sleep, pause func(time.Duration)) (log []string) {
			span := func() time.Duration { return time.Duration(s.Scaled(200)-1) * grain }
			for pauses := 0; s.More(); {
				rest, p := choice.OneOf(&s, 0, 0, span()), choice.OneOf(&s, policies...)
				sleep(rest)
				switch n := s.Scaled(p.Limit() + 1); {
				case s.Below(6) == 0:
					n = choice.OneOf(&s, 3*n, -n)
					log = append(log, fmt.Sprintf("+%v %v: adjust by %d: %v", rest, p, n, pawl.Adjust(ctx, to(p), "key", n)))
				case s.Below(12) == 0 && pauses < 2:
					length := span()
					pause(length)
					log, pauses = append(log, fmt.Sprintf("+%v pause for %v", rest, length)), pauses+1
				default:
					r := pawl.Request{Key: "key", Cost: n, MaxWait: choice.OneOf(&s, 0, span())}
					log = append(log, fmt.Sprintf("+%v %v: %+v: %+v", rest, p, r, check.Must(to(p).Decide(ctx, r))))
				}
			}
			return log
		}
		var want []string
		onStageTime(t, func() {
			keys := check.Must(pawl.NewKeyed[string](policies[0]))
			to := func(p pawl.Policy) pawl.Gate { return check.Must(pawl.WithPolicy(pawl.KeyedGate(keys), p)) }
			want = play(*s, to, time.Sleep, func(d time.Duration) { keys.PauseUntil("key", time.Now().Add(d)) })
		})
		stage.rewind()
		nodes := forgetfulNodes{stage: stage, t: t}
		l := nodes.add("test", policies[0])
		to := func(p pawl.Policy) pawl.Gate { return check.Must(l, l.SetPolicy(p)) }
		pause := func(d time.Duration) { l.do(testKey, op{verb: verbPause, n: microsUp(d)}) }
		sameLogs(t, want, play(*s, to, nodes.sleep, pause))
	})
}
