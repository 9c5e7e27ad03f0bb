package pawlgrpc_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func onePlace() *inflight.Limiter { return check.Must(inflight.New(inflight.Config{Limit: 1})) }

// holdPlace opens a stream, which ends after a second.
func holdPlace(t *testing.T, c caller) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(time.Second, cancel)
	check.Is(t, check.Must(c.StreamingInputCall(ctx)).Send(&testpb.StreamingInputCallRequest{}), nil)
	synctest.Wait()
}

func TestServerLimitsCallsInFlight(t *testing.T) {
	for _, c := range []struct {
		gate func() inflight.Gate
		opts []pawlgrpc.Option
		want string
	}{
		{func() inflight.Gate { return onePlace() }, nil, "Unavailable at 0s"},
		{func() inflight.Gate { return check.Must(inflight.NewKeyed(inflight.Config{Limit: 1})) }, nil, "ResourceExhausted at 0s"},
		{func() inflight.Gate { return onePlace() }, []pawlgrpc.Option{pawlgrpc.MaxWait(time.Minute)}, "OK at 1s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := connect(t, check.Must(pawlgrpc.NewInFlight(c.gate(), c.opts...)))
			holdPlace(t, client)
			check.Equal(t, "beside a stream", client.outcome(client.unary(t.Context())), c.want)
			time.Sleep(2 * time.Second)
			check.Is(t, client.unary(t.Context()), nil)
			check.Is(t, client.stream(t.Context(), 3), nil)
		})
	}
}

func TestServerFreesThePlaceOfAHandlerThatFails(t *testing.T) {
	l := onePlace()
	s := check.Must(pawlgrpc.NewInFlight(l))
	for _, handler := range []grpc.UnaryHandler{
		func(context.Context, any) (any, error) { panic("boom") },
		func(context.Context, any) (any, error) { return nil, status.Error(codes.NotFound, "") },
		func(context.Context, any) (any, error) { return nil, status.Error(codes.Unavailable, "") },
		func(context.Context, any) (any, error) { return nil, context.DeadlineExceeded },
	} {
		check.Panic(func() { _, _ = s.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, handler) })
	}
	check.Equal(t, "stats", l.Stats(), inflight.Stats{Limit: 1, Overloads: 2})
}

func TestClientLimitsCallsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := onePlace()
		pace := check.Must(pawlgrpc.NewInFlightClient(l))
		client := connect(t, limits("3/h"), grpc.WithUnaryInterceptor(pace.Unary), grpc.WithStreamInterceptor(pace.Stream))
		holdPlace(t, client)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		check.Equal(t, "with a deadline", client.outcome(client.unary(ctx)), "DeadlineExceeded at 500ms")
		check.Equal(t, "without", client.outcome(client.unary(t.Context())), "OK at 1s")
		check.Is(t, client.stream(t.Context(), 3), nil)
		check.Equal(t, "pushed back", client.outcome(client.unary(t.Context())), "ResourceExhausted at 1s")
		check.Equal(t, "stats", l.Stats(), inflight.Stats{Limit: 1, Refused: 1, Overloads: 1})
	})
}

func TestBadOptionsInFlight(t *testing.T) {
	rank := pawlgrpc.Priority(func(context.Context, string) int { return 0 })
	check.Is(t, check.Error(pawlgrpc.NewInFlight(nil)), pawl.ErrInvalid, "nil")
	check.Is(t, check.Error(pawlgrpc.NewInFlight(onePlace(), rank)), pawl.ErrInvalid, "MaxWait")
	check.Is(t, check.Error(pawlgrpc.NewInFlightClient(onePlace(), pawlgrpc.PerMessage())), pawl.ErrInvalid, "PerMessage")
	check.Is(t, check.Error(pawlgrpc.NewServer(keyed("1/s"), rank)), pawl.ErrInvalid, "Priority")
}
