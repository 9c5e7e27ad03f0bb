//go:build unix

package bench

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/internal/testkit/check"
)

// BenchmarkInterceptor admits unary calls by their peers' addresses. The peer is what a service would write on x/time/rate.
func BenchmarkInterceptor(b *testing.B) {
	calls := keysOf(func(i int) context.Context {
		return peer.NewContext(context.Background(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP(address(i)), Port: 4711}})
	}, warm)
	through := func(name string, intercept grpc.UnaryServerInterceptor) {
		info, handler := &grpc.UnaryServerInfo{FullMethod: "/shop.Items/List"}, func(context.Context, any) (any, error) { return nil, nil }
		eachInTurn(b, name, calls, func(ctx *context.Context) bool { return check.Error(intercept(*ctx, nil, info, handler)) == nil })
	}
	through("pawl", check.Must(pawlgrpc.NewServer(newTable(keyPolicy))).Unary)
	limiters := newLimiterMap(plenty, plenty)
	through("xtime", func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		p, _ := peer.FromContext(ctx)
		key := p.Addr.(*net.TCPAddr).IP.String()
		if !limiters.allow(key) {
			return nil, status.Error(codes.ResourceExhausted, "rate limit exceeded")
		}
		return handler(context.WithValue(ctx, clientKey{}, key), request)
	})
}
