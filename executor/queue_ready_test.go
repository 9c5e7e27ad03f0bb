package executor

import (
	"math/rand/v2"
	"testing"
)

func TestReadyFlowsGiveTheFirstInOrder(t *testing.T) {
	var ready readyFlows
	flows, model, random := make([]flow, 30), map[*flow]bool{}, rand.New(rand.NewPCG(1, 2))
	for step := range 20_000 {
		f := &flows[random.IntN(len(flows))]
		switch verb := random.IntN(4); {
		case verb == 0 && model[f]:
			ready.remove(f)
			delete(model, f)
		case verb == 1:
			f.turn = 0
			fallthrough
		default:
			ready.place(f, []int32{f.priority, random.Int32N(3)}[verb/3], model[f])
			model[f] = true
		}
		var want *flow
		for f := range model {
			if want == nil || f.Before(want) {
				want = f
			}
		}
		if ready.first() != want || ready.len != len(model) {
			t.Fatalf("step %d: the first of %d is %+v, want %+v of %d", step, ready.len, ready.first(), want, len(model))
		}
	}
}
