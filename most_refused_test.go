package pawl_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestMostRefusedKeysShowThroughAFloodOfStrangers(t *testing.T) {
	refused := check.Must(pawl.NewMostRefused(20))
	g := pawl.Wrap(table("0/s burst 1"), pawl.Hooks{Observe: refused.Observe})
	long := strings.Repeat("x", 1000)
	for i := range 6000 {
		decideAll(at(g, "stranger"+strconv.Itoa(i), 2))
		decideAll(at(g, []string{"bob", "bob", long, "bob", long, "guest" + strconv.Itoa(i)}[i%6], 1))
	}
	keys := refused.Keys()
	check.Equal(t, "keys", len(keys), 20)
	for i, want := range []pawl.RefusedKey{{Key: "bob", AtMost: 2999}, {Key: long[:256], AtMost: 1999}} {
		if got := keys[i]; got.Key != want.Key || got.AtLeast > want.AtMost || got.AtMost < want.AtMost || got.AtMost-got.AtLeast > 550 {
			t.Errorf("got %+v, want %.9s and about %d", got, want.Key, want.AtMost)
		}
	}
	refused.Reset()
	refused.Observe(t.Context(), pawl.Request{Key: "bob"}, pawl.Decision{Degraded: true}, nil)
	check.Equal(t, "keys after a reset", len(refused.Keys()), 0)
	check.Is(t, check.Error(pawl.NewMostRefused(0)), pawl.ErrInvalid)
}
