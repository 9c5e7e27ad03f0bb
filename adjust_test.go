package pawl_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

// distantGate has the methods of a limiter on Redis.
type distantGate struct {
	pawl.Gate
	users *pawl.Keyed[string]
}

func (g *distantGate) Charge(_ context.Context, key string, n int64) error {
	g.users.Charge(key, n)
	return nil
}

func (g *distantGate) Refund(_ context.Context, key string, n int64) error {
	g.users.Refund(key, n)
	return nil
}

func TestAdjustReachesTheLimitBehindAnyGate(t *testing.T) {
	p := pawl.GCRA(pawl.PerHour(1), 10)
	users, calls := check.Must(pawl.NewKeyed[string](p)), check.Must(pawl.New(p))
	keyed := pawl.KeyedGate(users)
	for name, g := range map[string]pawl.Gate{
		"a key":          keyed,
		"a joint":        check.Must(pawl.Join(pawl.Part{Gate: keyed}, pawl.Part{Gate: calls, Cost: 1})),
		"a distant gate": &distantGate{keyed, users},
	} {
		g = pawl.Wrap(g, pawl.Hooks{Key: strings.ToLower})
		check.Is(t, errors.Join(pawl.Adjust(t.Context(), g, "KEY", 7), pawl.Adjust(t.Context(), g, "Key", -2)), nil)
		check.Equal(t, name, users.Peek("key").Remaining, 5)
		check.Is(t, pawl.Adjust(t.Context(), g, "key", math.MinInt64), nil)
		check.Equal(t, name+", after the largest refund", users.Peek("key").Remaining, 10)
	}
	check.Is(t, pawl.Adjust(t.Context(), calls, "", 4), nil)
	check.Equal(t, "a limiter", calls.Peek().Remaining, 6)
	check.Is(t, pawl.Adjust(t.Context(), struct{ pawl.Gate }{keyed}, "key", 1), errors.ErrUnsupported)
	check.Is(t, pawl.Adjust(t.Context(), nil, "key", 1), pawl.ErrInvalid)
}
