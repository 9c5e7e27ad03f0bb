package pawl_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestLogIsReplayedAtItsOwnTimes(t *testing.T) {
	for _, start := range []time.Time{time.Now().Add(-24 * time.Hour).Truncate(time.Minute), time.Date(1995, 7, 1, 0, 0, 0, 0, time.UTC)} {
		for text, want := range map[string]int{"1/s burst 5": 1000, "1/2s burst 5": 504, "fixed-window 30/min": 510} {
			l, k := limiter(text, pawl.StartAt(start)), keyed[string](text, pawl.KeysStartAt(start))
			global, planned := limiter(text, pawl.StartAt(start.Add(-time.Hour))), under(table("1/h", pawl.KeysStartAt(start)), text)
			var passed [3]int
			for i := range 1000 {
				now := start.Add(time.Duration(i) * time.Second)
				layered := check.Must(pawl.DecideAllAt(t.Context(), now, at(global, "", 1), at(planned, "k", 1)))
				for j, d := range []pawl.Decision{l.TakeAt(now, 1), k.TakeAt("k", now, 1), layered.Decision} {
					if d.Allowed {
						passed[j]++
					}
				}
			}
			check.Equal(t, text, passed, [3]int{want, want, want})
		}
	}
}

func TestReplayForgetsKeysByItsOwnTimes(t *testing.T) {
	check.NeedsFullSize(t)
	synctest.Test(t, func(t *testing.T) {
		start := time.Now().Add(-100 * time.Hour)
		k, most := keyed[string]("1/s", pawl.KeysStartAt(start)), 0
		k.TakeAt("slow", start, 1)
		sleep(time.Hour) // By the clock, every key is idle.
		check.Equal(t, "a spent key, and a new one", !k.TakeAt("slow", start, 1).Allowed && k.TakeAt("new", start, 1).Allowed, true)
		for i := range 1_000_000 {
			check.Equal(t, "admitted", k.TakeAt(strconv.Itoa(i), start.Add(time.Duration(i)*100*time.Millisecond), 1).Allowed, true)
			most = max(most, k.Len())
		}
		check.Equal(t, "about 4 MB of keys at any time", most < 150_000, true)
		check.Equal(t, "it goes on in the present", admitted(1, 3, func() bool { return k.Allow("slow") }), 1)
	})
}

func TestBadTimesAreErrors(t *testing.T) {
	l, now := limiter("1/h"), time.Now()
	check.Is(t, check.Error(pawl.New(policy("1/s"), pawl.StartAt(time.Time{}))), pawl.ErrInvalid, "1970")
	check.Is(t, check.Error(pawl.NewKeyed[int](policy("1/s"), pawl.KeysStartAt(time.Time{}))), pawl.ErrInvalid, "1970")
	check.Is(t, check.Error(pawl.DecideAllAt(t.Context(), now.Add(-time.Hour), at(l, "", 1))), pawl.ErrInvalid, "StartAt")
	check.Is(t, check.Error(pawl.DecideAllAt(t.Context(), time.Time{}, at(l, "", 1))), pawl.ErrInvalid, "zero")
	check.Is(t, check.Error(pawl.DecideAllAt(t.Context(), now, at(l, "", 1), at(accounts("1/s", "1/s"), "k", 1))), errors.ErrUnsupported, "check 1")
	ticket := check.Must(pawl.DecideAllAt(t.Context(), now, at(l, "", 1)))
	check.Equal(t, "admitted after all that", ticket.Allowed, true)
	check.Equal(t, "a start in the future", limiter("1/h", pawl.StartAt(now.Add(time.Hour))).Allow(), true)
}

func TestTicketOfAGivenTimeIsSettledAsOfThen(t *testing.T) {
	start := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, text := range []string{"100/h", "fixed-window 100/h", "sliding-window 100/h", "100/h and 1000/day", "calendar 100/day in UTC"} {
		for _, gate := range []pawl.Gate{limiter(text, pawl.StartAt(start)), table(text, pawl.KeysStartAt(start)), under(table("1/h", pawl.KeysStartAt(start)), text)} {
			decide := func(cost int64) *pawl.Ticket {
				return new(check.Must(pawl.DecideAllAt(t.Context(), start.Add(time.Second), at(gate, "k", cost))))
			}
			refunded := decide(50)
			check.Is(t, refunded.Settle(t.Context(), 0, 10), nil)
			check.Is(t, refunded.Settle(t.Context(), 0, 0), pawl.ErrInvalid, "already")
			check.Is(t, decide(1).Settle(t.Context(), 0, 20), nil)
			check.Equal(t, text+": left after 10, 20 and 1", decide(1).Remaining, 69)
			check.Is(t, decide(1).Settle(t.Context(), 0, 500), nil)
			check.Equal(t, text+": admitted in debt", decide(1).Allowed, false)
		}
	}
	l := limiter("10/s", pawl.StartAt(start))
	early := check.Must(pawl.DecideAllAt(t.Context(), start, at(l, "", 10)))
	l.TakeAt(start.Add(time.Hour), 10)
	check.Is(t, early.Settle(t.Context(), 0, 0), nil)
	check.Equal(t, "tokens that were regained come back", l.TakeAt(start.Add(time.Hour), 1).Allowed, false)
}

func TestLookingDoesNotEndAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now().Add(-100 * time.Hour)
		for _, hasPlans := range []bool{false, true} {
			k := keyed[string]("1/s", pawl.KeysStartAt(start))
			if hasPlans {
				under(pawl.KeyedGate(k), "2/s")
			}
			k.TakeAt("spent", start, 1)
			k.Peek("other")
			k.Refund("other", 1)
			sleep(time.Hour)
			check.Equal(t, "keys during the replay", k.Len(), 1)
			k.Allow("live")
			sleep(time.Hour)
			check.Equal(t, "keys once it is live", k.Len(), 0)
		}
	})
}

func TestStartThatAPolicyCannotCountFromIsAnError(t *testing.T) {
	start := time.Unix(0, 0)
	check.Is(t, check.Error(pawl.New(policy("9000M/s"), pawl.StartAt(start))), pawl.ErrInvalid, "1970")
	check.Is(t, check.Error(pawl.NewKeyed[int](policy("9000M/s"), pawl.KeysStartAt(start))), pawl.ErrInvalid, "1970")
	short := policy("9000M/s")
	l, k := limiter("7/s", pawl.StartAt(start)), keyed[string]("7/s", pawl.KeysStartAt(start))
	for _, err := range []error{l.SetPolicy(short), k.SetPolicy(short), check.Error(pawl.WithPolicy(pawl.KeyedGate(k), short))} {
		check.Is(t, err, pawl.ErrInvalid, "1970")
	}
	check.Equal(t, "a policy that can", l.Allow() && k.Allow("k"), true)
}
