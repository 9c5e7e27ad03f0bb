// Package conformance holds the timelines that every limiter must follow, wherever it keeps its state.
package conformance

import (
	_ "embed" // For the timelines.
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl"
)

//go:embed timelines.txt
var timelines string

// Subject is one state of the limiter under test. Its clock starts at midnight UTC, and moves only by Sleep.
type Subject interface {
	Sleep(d time.Duration)
	Decide(cost int64, maxWait time.Duration) pawl.Decision
	Peek() pawl.Decision
	Refund(n int64)
	Charge(n int64)
	SetPolicy(p pawl.Policy) error
	PauseFor(d time.Duration)
}

// Backend makes a fresh Subject under p and passes it to play. It may skip the test if it does not offer p.
type Backend func(t *testing.T, p pawl.Policy, play func(*testing.T, Subject))

// Run plays every timeline as a subtest. All their times are whole microseconds.
func Run(t *testing.T, backend Backend) {
	for _, block := range strings.Split(timelines, "\n\n")[1:] {
		lines := strings.Split(strings.TrimSpace(block), "\n")
		t.Run(lines[0], func(t *testing.T) {
			backend(t, policy(t, lines[1]), func(t *testing.T, s Subject) {
				p := player{t: t, subject: s}
				for _, line := range lines[2:] {
					p.play(line)
				}
			})
		})
	}
}

func policy(t *testing.T, text string) pawl.Policy {
	p, err := pawl.ParsePolicy(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

type player struct {
	t       *testing.T
	subject Subject
	now     time.Duration
}

func (p *player) play(line string) {
	action, want, _ := strings.Cut(line, "->")
	words := strings.Fields(action)
	at := p.duration(words[0])
	if at < p.now {
		p.t.Fatalf("%q: time runs backwards", line)
	}
	p.subject.Sleep(at - p.now)
	p.now, words = at, words[1:]
	times := int64(1)
	if count, repeated := strings.CutSuffix(words[0], "x"); repeated {
		times, words = p.number(count), words[1:]
	}
	for i := range times {
		if got := p.act(words); !matches(got, want) {
			p.t.Fatalf("%s\ncall %d gave: %s", line, i+1, strings.Join(got, ", "))
		}
	}
}

// act returns the facts of the outcome, the verdict first.
func (p *player) act(words []string) []string {
	switch s := p.subject; words[0] {
	case "take":
		var maxWait time.Duration
		if len(words) > 2 {
			maxWait = p.duration(words[3])
		}
		return describe(s.Decide(p.number(words[1]), maxWait))
	case "peek":
		return describe(s.Peek())
	case "refund":
		s.Refund(p.number(words[1]))
	case "charge":
		s.Charge(p.number(words[1]))
	case "pause":
		s.PauseFor(p.duration(words[1]))
	case "set":
		if err := s.SetPolicy(policy(p.t, strings.Join(words[1:], " "))); err != nil {
			return []string{err.Error()}
		}
	default:
		p.t.Fatalf("unknown verb %q", words[0])
	}
	return []string{""}
}

func describe(d pawl.Decision) []string {
	verdict := pawl.Decision{Allowed: d.Allowed, Never: d.Never, Full: d.Full, Delay: d.Delay, RetryAfter: d.RetryAfter}
	text := fmt.Sprintf("contradictory %+v", d)
	switch verdict {
	case pawl.Decision{Allowed: true}:
		text = "ok"
	case pawl.Decision{Never: true}:
		text = "never"
	case pawl.Decision{Allowed: true, Delay: d.Delay}:
		text = "delay " + d.Delay.String()
	case pawl.Decision{RetryAfter: d.RetryAfter}:
		text = "retry " + d.RetryAfter.String()
	}
	return []string{text, fmt.Sprint("limit ", d.Limit), fmt.Sprint("left ", d.Remaining), fmt.Sprint("reset ", d.ResetAfter)}
}

func matches(got []string, want string) bool {
	facts := strings.Split(strings.TrimSpace(want), ", ")
	for _, fact := range facts[1:] {
		if !slices.Contains(got, fact) {
			return false
		}
	}
	return facts[0] == got[0]
}

func (p *player) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		p.t.Fatal(err)
	}
	return d
}

func (p *player) number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		p.t.Fatal(err)
	}
	return n
}
