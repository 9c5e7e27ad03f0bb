package pawl

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/pawl/pawl/internal/layers"
	"github.com/pawl/pawl/internal/table"
)

// Adjust charges a key n tokens at a gate, into debt if need be, or refunds them if n is negative. It goes through any [Wrap].
// At a [Joint], it applies to the parts that charge a request's Cost. A table at its MaxKeys does not record a charge to a new key.
//
// A gate that is not one of pawl's local limiters needs the methods Charge and Refund, each of a context, a key and an amount,
// and with an error as its result. Otherwise the error wraps [errors.ErrUnsupported].
func Adjust(ctx context.Context, g Gate, key string, n int64) error {
	if isNil(g) {
		return errNilGate
	}
	ops := opsOf(g)
	key, n = ops.Hooks.KeyFor(key), max(n, -math.MaxInt64)
	remote, ok := ops.Bare.(adjustable)
	switch {
	case ops.Store != nil:
		return ops.Store.Adjust(table.IDOf(key), n)
	case ops.Local != nil:
		ops.Local.(*layers.Joint).Adjust(key, n)
		return nil
	case !ok:
		return fmt.Errorf("pawl: a %T cannot be charged or refunded: %w", ops.Bare, errors.ErrUnsupported)
	case n < 0:
		return remote.Refund(ctx, key, -n)
	}
	return remote.Charge(ctx, key, n)
}

type adjustable interface {
	Charge(ctx context.Context, key string, n int64) error
	Refund(ctx context.Context, key string, n int64) error
}
