package clock

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// machine is a counter, a system clock and an anchor, in simulated time.
type machine struct {
	// hertz is the counter's cycles in a second of the system clock, so a slew changes it.
	hertz, counter float64
	now, renewAt   time.Duration
	tracker        tracker
	anchor         anchor
	random         *rand.Rand
}

func (m *machine) pass(d time.Duration) {
	m.now += d
	m.counter += m.hertz * d.Seconds()
}

// run reads the clock about once a microsecond. It returns the share of readings that the anchor served, and their worst error.
func (m *machine) run(d time.Duration) (served float64, worst time.Duration) {
	readings := 0.0
	for end := m.now + d; m.now < end; readings++ {
		m.pass(time.Duration(m.random.Int64N(2000)))
		if age := uint64(m.counter) - m.anchor.cycles; age < m.anchor.life {
			early := m.anchor.time + time.Duration(age*m.anchor.speed>>speedBits)
			served, worst = served+1, max(worst, early-m.now, m.now-early-Slack)
		} else if m.now >= m.renewAt {
			m.anchor, m.renewAt = m.tracker.observe(m.sample())
		}
	}
	return served / readings, worst
}

// sample is interrupted now and then.
func (m *machine) sample() (s sample) {
	step := func() {
		m.pass(time.Duration(m.random.Int64N(40)))
		if m.random.IntN(200) == 0 {
			m.pass(5 * time.Microsecond)
		}
	}
	s.before = uint64(m.counter)
	step()
	s.time = m.now
	step()
	s.after = uint64(m.counter)
	return s
}

func TestAnchorsFollowTheSystemClock(t *testing.T) {
	const settling = 50 * time.Millisecond
	for _, hertz := range []float64{24e6, 62.5e6, 1e9, 2.6e9, 5.5e9} {
		t.Run(fmt.Sprint(hertz), func(t *testing.T) {
			m := &machine{hertz: hertz, counter: 1e12, random: rand.New(rand.NewPCG(1, 2))}
			for _, c := range []struct {
				event  string
				change func()
				error  time.Duration
			}{
				{"the start", func() {}, 0},
				{"a correction of 500 ppm", func() { m.hertz = hertz * 1.0005 }, 0},
				{"a slew", func() { m.hertz = hertz / 1.083333 }, SlewError},
				{"the widest swing", func() { m.hertz = hertz / 0.9 }, SlewError},
				{"the widest swing back", func() { m.hertz = hertz / 1.1 }, SlewError},
				{"the end of the slew", func() { m.hertz = hertz }, SlewError},
				{"a sleep that only the counter saw", func() { m.counter += 3600 * hertz }, 0},
				{"a reset of the counter", func() { m.counter = 0 }, 0},
				{"an idle day", func() { m.pass(24 * time.Hour) }, 0},
			} {
				c.change()
				if _, worst := m.run(time.Millisecond); worst > c.error {
					t.Errorf("right after %s, the present was %v outside the bounds", c.event, worst)
				}
				if _, worst := m.run(settling); worst > 0 {
					t.Errorf("a while after %s, the present was %v outside the bounds", c.event, worst)
				}
				if served, worst := m.run(settling); served < 0.98 || worst > 0 {
					t.Errorf("long after %s, the counter served %.3f of the readings, with an error of %v", c.event, served, worst)
				}
			}
		})
	}
}

func TestCoarseCounterIsNotUsed(t *testing.T) {
	m := &machine{hertz: 1e6, counter: 1e12, random: rand.New(rand.NewPCG(1, 2))}
	if served, _ := m.run(100 * time.Millisecond); served > 0 {
		t.Errorf("a counter of 1 MHz served %.3f of the readings", served)
	}
}
