//go:build unix

package pawlredis

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

// contents returns all that the server stores.
func (s *stage) contents() string {
	all := map[string]string{}
	for _, key := range s.Admin.Keys(ctx, "*").Val() {
		if key != "clock" {
			all[key] = s.Admin.Dump(ctx, key).Val()
		}
	}
	return fmt.Sprintf("%q", all)
}

// gatesOf returns each kind of gate on Redis that has the given policy for its keys.
func (s *stage) gatesOf(t *testing.T, p pawl.Policy) map[string]pawl.Gate {
	other := func() pawl.Gate { return s.limiter(t, policy("1/day")) }
	return map[string]pawl.Gate{
		"a limiter":         s.limiter(t, p),
		"a wrapper":         prefixed(s.limiter(t, p), "x/"),
		"a plan":            check.Must(pawl.WithPolicy(other(), p)),
		"a wrapped plan":    prefixed(check.Must(pawl.WithPolicy(prefixed(other(), "y/"), p)), "x/"),
		"a plan by key":     check.Must(pawl.WithPolicyByKey(other(), func(string) pawl.Policy { return p })),
		"a quota":           s.quota(oneTier(p, pawl.Unlimited())),
		"a wrapped quota":   prefixed(s.quota(oneTier(p, pawl.Unlimited())), "x/"),
		"a quota that caps": s.quota(oneTier(p, policy("1/min burst 1000"))),
		"a joint":           join(pawl.Part{Gate: prefixed(s.limiter(t, policy("1/min burst 50")), "x/"), Cost: 1}, pawl.Part{Gate: s.limiter(t, p)}),
	}
}

func join(parts ...pawl.Part) *pawl.Joint { return check.Must(pawl.Join(parts...)) }

func TestPeekAndResetReachAKeyAtEveryGate(t *testing.T) {
	s := newStage(t)
	for name, g := range s.gatesOf(t, policy("1/min burst 10")) {
		s.rewind()
		check.Equal(t, name+", fresh", peek(g, "k"), pawl.Decision{Allowed: true, Limit: 10, Remaining: 10})
		check.Equal(t, name+", stored by a peek", s.contents(), "map[]")
		take(g, "k", 10)
		take(g, "other", 4)
		s.sleep(time.Second)
		stored, spent := s.contents(), peek(g, "k")
		check.Equal(t, name+", left to the other", peek(g, "other").Remaining, 6)
		check.Equal(t, name+", stored", s.contents(), stored)
		check.Equal(t, name+", spent", spent, take(g, "k", 1))
		check.Equal(t, name+", the wait", spent.RetryAfter, 59*time.Second)

		check.Is(t, pawl.Reset(ctx, g, "k"), nil)
		check.Same(t, name+", left after a reset", []int64{peek(g, "k").Remaining, peek(g, "other").Remaining}, 10, 6)
		check.Equal(t, name+", admitted though the refusal is recent", admitted(g, "k", 11), 10)
	}
}

func TestPeekAndResetTellNoObserver(t *testing.T) {
	g := pawl.Wrap(newStage(t).limiter(t, policy("1/s")), pawl.Hooks{Observe: func(context.Context, pawl.Request, pawl.Decision, error) {
		t.Error("the observer was told")
	}})
	peek(g, "k")
	check.Is(t, pawl.Reset(ctx, g, "k"), nil)
}

func TestPeekJudgesByThePlanAndResetClearsAll(t *testing.T) {
	s := newStage(t)
	l := s.limiter(t, policy("1/h burst 10"))
	plans := []pawl.Gate{l, under(l, "1/h burst 100"), under(l, "sliding-window 50/h")}
	for _, resetAt := range plans {
		s.rewind()
		take(plans[0], "k", 3)
		for i, want := range []int64{7, 96, 45} { // A plan inherits the use of those before it.
			stored := s.contents()
			check.Equal(t, "left", peek(plans[i], "k").Remaining, want)
			check.Equal(t, "stored", s.contents(), stored)
			check.Equal(t, "left after a take", take(plans[i], "k", 1).Remaining, want-1)
		}
		check.Is(t, pawl.Reset(ctx, resetAt, "k"), nil)
		check.Same(t, "left", []int64{peek(plans[0], "k").Remaining, peek(plans[1], "k").Remaining, peek(plans[2], "k").Remaining}, 10, 100, 50)
	}
}

func TestResetLeavesCreditAndWhatKeysShare(t *testing.T) {
	s := newStage(t)
	q := s.quota(oneTier(policy("1/h burst 10"), policy("1/h burst 30")))
	global := check.Must(pawl.New(policy("1/h burst 100")))
	joint := join(pawl.Part{Gate: q}, pawl.Part{Gate: global})
	check.Is(t, q.TopUp(ctx, "k", 20, ""), nil)
	check.Equal(t, "admitted", take(joint, "k", 25).Allowed, true)
	check.Is(t, pawl.Reset(ctx, joint, "k"), nil)
	balance := check.Must(q.Balance(ctx, "k"))
	check.Same(t, "allowance, credit and the global limit", []int64{balance.Allowance, balance.Credit, global.Peek().Remaining}, 10, 5, 75)
	check.Equal(t, "admitted by the shared capacity", admitted(q, "k", 10), 5)
	check.Equal(t, "a peek at another account", peek(q, "other"), take(q, "other", 1))
}

func TestPeekAndResetFailInAnOutageWhateverTheMode(t *testing.T) {
	s := redistest.Start(t)
	client := s.Client(&redis.Options{MaxRetries: -1, DialerRetries: 1})
	config := oneTier(policy("5/s"), pawl.Unlimited())
	config.Store = Store(client, "test", FailOpen())
	l := open(t, client, "test", policy("5/s"), FailOpen())
	s.Kill()
	for _, g := range []pawl.Gate{l, under(l, "9/s"), check.Must(quota.New(config))} {
		check.Mentions(t, check.Error(pawl.Peek(ctx, g, "k")), "pawlredis")
		check.Mentions(t, pawl.Reset(ctx, g, "k"), "pawlredis")
	}
}

func TestJointChargesAllItsPartsOrNone(t *testing.T) {
	s := newStage(t)
	for spent := range 4 {
		s.rewind()
		p := policy("1/h burst 10")
		gates := []pawl.Gate{s.limiter(t, p), under(prefixed(s.limiter(t, policy("1/s")), "x/"), "1/h burst 10"), s.quota(oneTier(p, p)), check.Must(pawl.New(p))}
		joint := join(pawl.Part{Gate: gates[0]}, pawl.Part{Gate: gates[1]}, pawl.Part{Gate: gates[2]}, pawl.Part{Gate: gates[3]})
		take(gates[spent], "k", 4)
		passed := make([]bool, 12)
		atOnce(len(passed), func(i int) { passed[i] = take(joint, "k", 4).Allowed })
		check.Equal(t, "passed", strings.Count(fmt.Sprint(passed), "true"), 1)
		check.Equal(t, "an impossible cost", take(joint, "k", 11).Never, true)
		check.Is(t, pawl.Adjust(ctx, joint, "k", 1), nil)
		for i, g := range gates {
			want := int64(5)
			if i == spent {
				want = 1
			}
			check.Equal(t, fmt.Sprint("left to part ", i, " when ", spent, " refuses"), peek(g, "k").Remaining, want)
		}
	}
}

// metered counts the bytes that are written to it.
type metered struct {
	*meter
	bytes.Buffer
}

func (w *metered) Write(p []byte) (int, error) {
	w.add(int64(len(p)))
	return w.Buffer.Write(p)
}

func TestReaderAndWriterOnTwoNodesShareALimit(t *testing.T) {
	s := newStage(t)
	text := strings.Repeat("0123456789", 1000)
	for name, pair := range pairs {
		s.bubble(t, func(t *testing.T, b *bridge) {
			used := &meter{perSecond: 1000, burst: 700}
			newNode := pair(b, policy("1000/s"), used.policy())
			atOnce(2, func(i int) {
				_, g := newNode()
				sink := &metered{meter: used}
				var err error
				if source := strings.NewReader(text); i == 0 {
					_, err = io.Copy(struct{ io.Writer }{sink}, pawl.NewReader(t.Context(), source, prefixed(g, "user")))
				} else {
					_, err = io.Copy(pawl.NewWriter(t.Context(), sink, prefixed(g, "user")), source)
				}
				check.Is(t, err, nil)
				check.Equal(t, name+", the bytes are whole", sink.String() == text, true)
			})
			if share := used.audit(t, time.Since(b.start), 0); share < 0.99 {
				t.Errorf("%s: %.1f%% of the limit was used", name, 100*share)
			}
		})
	}
}

func TestWriterFillsEachWindow(t *testing.T) {
	s := newStage(t)
	for name, pair := range pairs {
		s.bubble(t, func(t *testing.T, b *bridge) {
			_, g := pair(b, policy("1/s"), policy("fixed-window 1000/s"))()
			w := pawl.NewWriter(t.Context(), io.Discard, g)
			for range 20 {
				check.Equal(t, "written", check.Must(w.Write(make([]byte, 600))), 600)
			}
			check.Equal(t, name+", elapsed", time.Since(b.start), 11*time.Second)
		})
	}
}

type failingWriter struct{}

func (failingWriter) Write([]byte) (int, error) { return 3, errors.ErrUnsupported }

func TestReaderAndWriterPayForTheBytesThatPass(t *testing.T) {
	l := newStage(t).limiter(t, policy("1/h burst 10"))
	check.Is(t, check.Error(pawl.NewWriter(ctx, failingWriter{}, l).Write(make([]byte, 8))), errors.ErrUnsupported)
	check.Equal(t, "left after a short write", left(l, ""), 7)
	short, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	got, err := io.ReadAll(pawl.NewReader(short, strings.NewReader("more than ten bytes"), l))
	check.Is(t, err, context.DeadlineExceeded)
	check.Equal(t, "read", string(got), "more than ")
	check.Equal(t, "the wait, with a debt of 3", peek(l, "").RetryAfter, 4*time.Hour)
}
