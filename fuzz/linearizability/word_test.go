// Package linearizability checks recorded concurrent histories with porcupine, which the root module must not require.
package linearizability

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

type verb int

const (
	allow verb = iota
	take
	book
	peek
	refund
	charge
	setPolicy
	sleep
)

type input struct {
	verb verb
	n    int64
}

type output struct {
	allowed          bool
	limit, remaining int64
	delay            time.Duration
}

// bucket is the sequential specification. Every policy of the test regains one token a second, and time moves in whole seconds.
type bucket struct{ used, burst int64 }

func (b bucket) step(in input) (bucket, output) {
	var out output
	switch in.verb {
	case allow, take, peek, book:
		short := max(b.used+in.n-b.burst, 0)
		out.allowed = in.n <= b.burst && (short == 0 || in.verb == book && short <= 2)
		if out.allowed && in.verb != peek {
			b.used += in.n
			out.delay = time.Duration(short) * time.Second
		}
		if in.verb != allow {
			out.limit, out.remaining = b.burst, max(b.burst-b.used, 0)
		}
	case refund, sleep:
		b.used = max(b.used-in.n, 0)
	case charge:
		b.used += in.n
	case setPolicy:
		b.used, b.burst = min(b.used, b.burst, in.n+2)+max(b.used-b.burst, 0), in.n+2
	}
	return b, out
}

func perform(l *pawl.Limiter, in input, random *rand.Rand) output {
	var d pawl.Decision
	switch in.verb {
	case allow:
		d.Allowed = l.Allow()
	case take:
		d = l.Take(in.n)
	case book:
		d = l.Reserve(in.n, 2*time.Second).Decision
	case peek:
		d = l.Peek()
	case refund:
		l.Refund(in.n)
	case charge:
		l.Charge(in.n)
	case setPolicy:
		policies := []func(pawl.Rate, int64) pawl.Policy{pawl.GCRA, pawl.TokenBucket, pawl.IntervalBucket}
		check.Must(0, l.SetPolicy(policies[random.IntN(len(policies))](pawl.PerSecond(1), in.n+2)))
	case sleep:
		time.Sleep(time.Duration(in.n) * time.Second)
	}
	return output{d.Allowed, d.Limit, d.Remaining, d.Delay}
}

// record runs rounds of concurrent calls, with time passing between the rounds.
func record(seed uint64) (history []porcupine.Operation) {
	const rounds, clients, calls = 4, 4, 150
	l := check.Must(pawl.New(pawl.GCRA(pawl.PerSecond(1), 5)))
	var clock atomic.Int64
	timed := func(client int, in input, random *rand.Rand) porcupine.Operation {
		start := clock.Add(1)
		out := perform(l, in, random)
		return porcupine.Operation{ClientId: client, Input: in, Call: start, Output: out, Return: clock.Add(1)}
	}
	for round := range uint64(rounds) {
		var logs [clients][]porcupine.Operation
		var arrived atomic.Int32
		var wg sync.WaitGroup
		for client := range clients {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(seed, round*clients+uint64(client)))
				for arrived.Add(1); arrived.Load() < clients; {
					runtime.Gosched()
				}
				for range calls {
					in := input{[]verb{allow, take, book, peek, refund, refund, refund, charge, setPolicy, setPolicy}[random.IntN(10)], 1}
					if in.verb != allow && in.verb != peek {
						in.n += random.Int64N(4)
					}
					logs[client] = append(logs[client], timed(client, in, random))
				}
			})
		}
		wg.Wait()
		for _, log := range logs {
			history = append(history, log...)
		}
		history = append(history, timed(0, input{sleep, 2}, nil))
	}
	return history
}

func TestWordKernelIsLinearizable(t *testing.T) {
	model := porcupine.Model{
		Init: func() any { return bucket{burst: 5} },
		Step: func(state, in, out any) (bool, any) {
			next, want := state.(bucket).step(in.(input))
			return out == want, next
		},
	}
	for seed := range uint64(200) {
		var history []porcupine.Operation
		synctest.Test(t, func(*testing.T) { history = record(seed) })
		check.Equal(t, fmt.Sprint("history ", seed, " is linearizable"), porcupine.CheckOperations(model, history), true)
	}
}
