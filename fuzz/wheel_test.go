package fuzz

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/choice"
	"github.com/pawl/pawl/timerwheel"
)

type timer struct {
	deadline int64
	id       int
}

// FuzzWheel compares the wheel with a sorted list.
func FuzzWheel(f *testing.F) {
	play(f, func(t *testing.T, s *script) {
		var (
			wheel   timerwheel.Wheel[int]
			sorted  []timer
			handles = []timerwheel.Handle{{}}
			now     int64
		)
		insert := func(id int, deadline int64) {
			at, _ := slices.BinarySearchFunc(sorted, max(deadline, now), func(t timer, d int64) int { return cmp.Compare(t.deadline, d) })
			sorted = slices.Insert(sorted, at, timer{max(deadline, now), id})
		}
		remove := func(id int) (timer, bool) {
			at := slices.IndexFunc(sorted, func(t timer) bool { return t.id == id })
			if at < 0 {
				return timer{}, false
			}
			found := sorted[at]
			sorted = slices.Delete(sorted, at, at+1)
			return found, true
		}
		distance := func() int64 {
			return choice.OneOf(s, s.Scaled(300), s.Scaled(1<<20), s.Scaled(math.MaxInt64-now), 0) % (math.MaxInt64 - now)
		}
		for s.More() {
			id, deadline := int(s.Below(int64(len(handles)))), choice.OneOf(s, now+distance(), now+distance(), now+distance(), now-5, timerwheel.Never)
			switch s.Below(6) {
			case 0, 1:
				for range choice.OneOf(s, 1, 1, 1, 1, 1, 1, 3, 300) {
					insert(len(handles), deadline)
					handles = append(handles, wheel.Add(deadline, len(handles)))
				}
			case 2:
				_, want := remove(id)
				value, ok := wheel.Remove(handles[id])
				check.Equal(t, "Remove", ok && value == id, want)
			case 3:
				_, want := remove(id)
				check.Equal(t, "Reschedule", wheel.Reschedule(handles[id], deadline), want)
				if want {
					insert(id, deadline)
				}
			default:
				now = choice.OneOf(s, now+distance()/2, now+distance()/2, max(now, min(wheel.Next(), timerwheel.Never-1)))
				for again := true; again; again = wheel.Next() <= now {
					if id, ok := wheel.Advance(now); ok {
						earliest := sorted[0].deadline
						if fired, pending := remove(id); !pending || fired.deadline != earliest || earliest > now {
							t.Fatalf("at %d, %+v fired, and the earliest deadline is %d", now, fired, earliest)
						}
					}
				}
			}
			check.Equal(t, "Len", wheel.Len(), len(sorted))
			if len(sorted) > 0 && wheel.Next() > sorted[0].deadline {
				t.Fatalf("Next is %d, after the deadline %d", wheel.Next(), sorted[0].deadline)
			}
		}
	})
}
