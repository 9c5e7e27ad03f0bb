package executor

import (
	"math/rand/v2"
	"testing"
)

func TestReadyLanesGiveTheFirstInOrder(t *testing.T) {
	var ready readyLanes
	lanes, model, random := make([]lane, 30), map[*lane]bool{}, rand.New(rand.NewPCG(1, 2))
	for step := range uint64(20_000) {
		l := &lanes[random.IntN(len(lanes))]
		switch random.IntN(4) {
		case 0:
			ready.remove(l)
			delete(model, l)
		case 1:
			l.priority = random.IntN(3)
			fallthrough
		default:
			if l.served == 0 || random.IntN(2) == 0 {
				l.served = step + 1
			}
			ready.place(l)
			model[l] = true
		}
		var want *lane
		for l := range model {
			if want == nil || l.Before(want) {
				want = l
			}
		}
		if ready.first() != want || ready.len != len(model) {
			t.Fatalf("step %d: the first of %d is %+v, want %+v of %d", step, ready.len, ready.first(), want, len(model))
		}
	}
}
