// Package simulated is a server in virtual time: some slots behind an unbounded line, with Poisson arrivals.
package simulated

import (
	"container/heap"
	"math/rand/v2"
	"sync"
	"time"
)

// Limit is a limit on work in flight. Admit returns the function to call when the work ends, or nil to refuse it.
type Limit func() (done func())

// Fixed returns a limit of n.
func Fixed(n int) Limit {
	release := func() { n++ }
	return func() func() {
		if n == 0 {
			return nil
		}
		n--
		return release
	}
}

// Phase is a stretch of time in which nothing changes.
type Phase struct {
	Length time.Duration
	Slots  int
	// Service is the mean time that a request holds a slot. It is exponential, unless Even makes it the same for all.
	Service time.Duration
	Even    bool
	// Load is the arrivals, as a multiple of what the slots can serve.
	Load float64
}

// Lasting returns the phase with another length.
func (p Phase) Lasting(length time.Duration) Phase {
	p.Length = length
	return p
}

// TimeFor returns how long the slots take to serve so many requests.
func (p Phase) TimeFor(requests int) time.Duration {
	return p.Service * time.Duration(requests) / time.Duration(p.Slots)
}

// Changed returns the phase with so many times the slots and the service time, and the same arrivals.
func (p Phase) Changed(slots, service float64) Phase {
	p.Slots, p.Service, p.Load = int(float64(p.Slots)*slots), time.Duration(float64(p.Service)*service), p.Load*service/slots
	return p
}

// Result describes the requests that ended in a phase.
type Result struct {
	// Goodput is their time in slots, as a share of all that the slots had.
	Goodput float64
	// Slowdown is their mean latency, as a multiple of their mean time in a slot.
	Slowdown float64
}

type request struct {
	arrived, service, ends time.Duration
	done                   func()
}

type byEnd []*request

func (h byEnd) Len() int           { return len(h) }
func (h byEnd) Less(i, j int) bool { return h[i].ends < h[j].ends }
func (h byEnd) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byEnd) Push(r any)        { *h = append(*h, r.(*request)) }
func (h *byEnd) Pop() (r any) {
	r, *h = (*h)[len(*h)-1], (*h)[:len(*h)-1]
	return r
}

// Server keeps its requests from one phase to the next.
type Server struct {
	limit         Limit
	sleep         func(time.Duration)
	random        *rand.Rand
	now           time.Duration
	waiting, busy byEnd
}

// NewServer returns an idle server behind a limit. It calls sleep to move the limit's clock.
func NewServer(limit Limit, sleep func(time.Duration), seed uint64) *Server {
	return &Server{limit: limit, sleep: sleep, random: rand.New(rand.NewPCG(seed, 0))}
}

func (s *Server) exponential(mean float64) time.Duration {
	return time.Duration(s.random.ExpFloat64() * mean)
}

func (s *Server) advance(to time.Duration) {
	s.sleep(to - s.now)
	s.now = to
}

// Run plays one phase. Up to a load of 2, a seed gives every limit the same requests. Beyond that, it skips the arrivals
// between a refusal and the next end of a request, as no limit changes meanwhile.
func (s *Server) Run(p Phase) Result {
	end, gap := s.now+p.Length, float64(p.Service)/float64(p.Slots)/p.Load
	var latency, service float64
	for arrival := s.now + s.exponential(gap); ; {
		for ; len(s.waiting) > 0 && len(s.busy) < p.Slots; s.waiting = s.waiting[1:] {
			r := s.waiting[0]
			r.ends = s.now + r.service
			heap.Push(&s.busy, r)
		}
		switch {
		case len(s.busy) > 0 && s.busy[0].ends <= min(arrival, end):
			r := heap.Pop(&s.busy).(*request)
			s.advance(r.ends)
			r.done()
			latency, service = latency+float64(r.ends-r.arrived), service+float64(r.service)
		case arrival <= end:
			s.advance(arrival)
			r := request{arrived: s.now, service: p.Service, done: s.limit()}
			if !p.Even {
				r.service = s.exponential(float64(p.Service))
			}
			if r.done != nil {
				s.waiting = append(s.waiting, new(r))
			} else if len(s.busy) > 0 && p.Load > 2 {
				arrival = s.busy[0].ends
			}
			arrival += s.exponential(gap)
		default:
			s.advance(end)
			return Result{Goodput: service / float64(p.Slots) / float64(p.Length), Slowdown: latency / max(service, 1)}
		}
	}
}

// MostSlowdown is the latency within which goodput counts as possible.
const MostSlowdown = 1.5

var bestLimits sync.Map

// bestLimit returns the highest fixed limit that keeps within MostSlowdown.
func bestLimit(p Phase) int {
	p.Service = time.Millisecond
	p.Length = max(100*p.Service, p.TimeFor(100_000))
	if known, ok := bestLimits.Load(p); ok {
		return known.(int)
	}
	good, bad := p.Slots, 4*p.Slots+32
	for bad-good > max(good/50, 1) {
		if middle := (good + bad) / 2; NewServer(Fixed(middle), func(time.Duration) {}, 1).Run(p).Slowdown <= MostSlowdown {
			good = middle
		} else {
			bad = middle
		}
	}
	bestLimits.Store(p, good)
	return good
}

// Compare plays some phases. It gives each Goodput as a share of the possible: that of the best fixed limit for the last phase, on the same seed.
func Compare(limit Limit, sleep func(time.Duration), seed uint64, phases ...Phase) (results []Result) {
	own, best := NewServer(limit, sleep, seed), NewServer(Fixed(bestLimit(phases[len(phases)-1])), func(time.Duration) {}, seed)
	for _, p := range phases {
		r := own.Run(p)
		r.Goodput /= best.Run(p).Goodput
		results = append(results, r)
	}
	return results
}
