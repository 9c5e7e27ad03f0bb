package pawl_test

import (
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
	"github.com/pawl/pawl/timerwheel"
)

func TestZeroValueNamesItsConstructor(t *testing.T) {
	check.ZeroNames[pawl.Limiter](t, "pawl.New")
	check.ZeroNames[pawl.Keyed[string]](t, "pawl.NewKeyed")
	check.ZeroNames[pawl.Joint](t, "pawl.Join")
	check.ZeroNames[pawl.Pacer](t, "pawl.NewPacer")
	check.ZeroNames[pawl.MostRefused](t, "pawl.NewMostRefused")
	check.ZeroNames[inflight.Limiter](t, "inflight.New")
	check.ZeroNames[inflight.Keyed](t, "inflight.NewKeyed")
	check.ZeroNames[quota.Quota](t, "quota.New")
	check.ZeroNames[executor.Executor](t, "executor.New", "Stats", "Wait")
	check.ZeroNames[executor.Queue](t, "Executor.NewQueue")
	check.ZeroNames[timerwheel.Scheduler](t, "timerwheel.NewScheduler", "Len", "Close")
}

func TestZeroGateNamesItsConstructorToWhoeverIsGivenIt(t *testing.T) {
	e := check.Must(executor.New(executor.Config{}))
	defer func() { check.Must(e.Stop(t.Context())) }()
	uses := map[string]func(pawl.Gate){
		"Decide":   func(g pawl.Gate) { _, _ = g.Decide(t.Context(), pawl.Request{}) },
		"Wait":     func(g pawl.Gate) { _ = pawl.Wait(t.Context(), g, pawl.Request{}) },
		"NewQueue": func(g pawl.Gate) { _, _ = e.NewQueue(executor.QueueConfig{Gate: g}) },
	}
	for constructor, gate := range map[string]pawl.Gate{
		"pawl.New": new(pawl.Limiter), "pawl.NewKeyed": pawl.KeyedGate(new(pawl.Keyed[string])), "pawl.Join": new(pawl.Joint),
	} {
		for name, use := range uses {
			if message := check.Panic(func() { use(gate) }); !strings.HasSuffix(message, " "+constructor) {
				t.Errorf("%s: got the panic %q, want one that names %s", name, message, constructor)
			}
		}
	}
	for constructor, part := range map[string]pawl.Gate{"pawl.New": new(pawl.Limiter), "pawl.NewKeyed": pawl.KeyedGate(new(pawl.Keyed[string]))} {
		if message := check.Panic(func() { _, _ = pawl.Join(pawl.Part{Gate: part}) }); !strings.HasSuffix(message, " "+constructor) {
			t.Errorf("Join: got the panic %q, want one that names %s", message, constructor)
		}
	}
}
