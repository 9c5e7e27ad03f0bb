package recipes

import (
	"context"
	"net/http"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

type empty = emptypb.Empty

// startConnect returns a function that makes a call, whose handler works for a second.
func startConnect(t *testing.T, limit func(http.Handler) http.Handler, streams bool, protocol connect.ClientOption) func() error {
	const procedure = "/test.Service/Work"
	work := func(ctx context.Context) error {
		time.Sleep(time.Second)
		return pawlhttp.Settle(ctx, "tokens", 50)
	}
	handler := connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, _ *empty) (*empty, error) { return &empty{}, work(ctx) })
	if streams {
		handler = connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, _ *empty, s *connect.ServerStream[empty]) error {
			check.Is(t, s.Send(&empty{}), nil)
			return work(ctx)
		})
	}
	client := connect.NewClient[empty, empty](serve(t, limit(handler)), "http://pawl.test"+procedure, protocol)
	return func() error {
		if !streams {
			return check.Error(client.CallUnary(t.Context(), connect.NewRequest(&empty{})))
		}
		stream := check.Must(client.CallServerStream(t.Context(), connect.NewRequest(&empty{})))
		defer func() { _ = stream.Close() }()
		for stream.Receive() {
			check.Equal(t, "a message has come", stream.Msg() != nil, true)
		}
		return stream.Err()
	}
}

func TestConnectRefusesWithResourceExhausted(t *testing.T) {
	protocols := map[string]connect.ClientOption{"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb()}
	for name, protocol := range protocols {
		for kind, streams := range map[string]bool{"unary": false, "stream": true} {
			bubble(t, name+"/"+kind, func(t *testing.T) {
				set, gates := load("limits: [{name: tokens, cost: 10, policy: 100/day}, {name: place, in_flight: 1}]")
				call := startConnect(t, pawlhttp.Rules(set, ConnectRefusal()), streams, protocol)
				results := make(chan error, 5)
				for range 5 {
					go func() { results <- call() }()
				}
				for range 4 {
					check.Equal(t, "without a place", connect.CodeOf(<-results), connect.CodeResourceExhausted)
				}
				check.Is(t, <-results, nil)
				check.Equal(t, "tokens", gates.used("tokens", ""), 50)
				pass(0)
				check.Is(t, call(), nil)
				pass(0)
				check.Equal(t, "without tokens", connect.CodeOf(call()), connect.CodeResourceExhausted)
			})
		}
	}
}
