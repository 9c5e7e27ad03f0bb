package pawlgrpc

import (
	"context"
	"net/netip"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/pawl/pawl"
)

const addressPrefix = "address:"

// Server has the interceptors of a server. Make one with [NewServer].
//
// A refusal is ResourceExhausted, with the wait in RetryInfo and in the trailer grpc-retry-pushback-ms, which a client's
// retry policy obeys. If waiting cannot help, there is no RetryInfo, and the trailer says not to retry.
type Server struct {
	config config
	gate   pawl.Gate
}

// NewServer returns interceptors that ask g about each call. The default key is the peer's IPv4 address or IPv6 /64,
// and "unknown" for all peers that have neither. Its error wraps [pawl.ErrInvalid].
func NewServer(g pawl.Gate, opts ...Option) (*Server, error) {
	c, err := configure(g, false, opts)
	if err != nil {
		return nil, err
	}
	return &Server{config: c, gate: g}, nil
}

// Unary is a [grpc.UnaryServerInterceptor].
func (s *Server) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !s.config.skips(ctx, info.FullMethod) {
		if trailer, err := s.admit(ctx, info.FullMethod, s.request(ctx, info.FullMethod)); err != nil {
			_ = grpc.SetTrailer(ctx, trailer) // It fails only if the call has ended.
			return nil, err
		}
	}
	return handler(ctx, request)
}

// Stream is a [grpc.StreamServerInterceptor]. It asks when the stream opens.
func (s *Server) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := stream.Context()
	if s.config.skips(ctx, info.FullMethod) {
		return handler(service, stream)
	}
	request := s.request(ctx, info.FullMethod)
	if trailer, err := s.admit(ctx, info.FullMethod, request); err != nil {
		stream.SetTrailer(trailer)
		return err
	}
	if !s.config.perMessage {
		return handler(service, stream)
	}
	paced := &serverStream{ServerStream: stream, server: s, method: info.FullMethod, request: request}
	err := handler(service, paced)
	if failure := paced.failure.Load(); failure != nil {
		return *failure // The client must hear of a lost message, whatever the handler made of it.
	}
	return err
}

// admit sets no header: a client does not retry a call once it has had one.
func (s *Server) admit(ctx context.Context, method string, r pawl.Request) (trailer metadata.MD, err error) {
	d, err := pawl.Admit(ctx, s.gate, r)
	switch {
	case err != nil || ctx.Err() != nil:
		return nil, s.config.failure(ctx, method, err)
	case !d.Allowed:
		return refusal(d)
	}
	return nil, nil
}

func (s *Server) request(ctx context.Context, method string) pawl.Request {
	if s.config.metadata == "" {
		return s.config.request(ctx, method, address(ctx))
	}
	if values := metadata.ValueFromIncomingContext(ctx, s.config.metadata); len(values) > 0 {
		if value := strings.TrimSpace(values[0]); value != "" && !strings.HasPrefix(value, addressPrefix) {
			return s.config.request(ctx, method, value)
		}
	}
	return s.config.request(ctx, method, addressPrefix+address(ctx))
}

// address returns the key of the peer's address.
func address(ctx context.Context) string {
	var addrPort netip.AddrPort
	if p, ok := peer.FromContext(ctx); ok && p != nil && p.Addr != nil {
		addrPort, _ = netip.ParseAddrPort(p.Addr.String()) // Any other address has the key of none.
	}
	return pawl.AddressKey(addrPort.Addr())
}

type serverStream struct {
	grpc.ServerStream
	server  *Server
	method  string
	request pawl.Request
	// begun is set by the first message, for which the opening has paid.
	begun   bool
	failure atomic.Pointer[error]
}

// RecvMsg waits after it has received, so that the end of the stream is free.
func (s *serverStream) RecvMsg(message any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	if err := s.ServerStream.RecvMsg(message); err != nil || !s.begun {
		s.begun = true
		return err
	}
	if err := s.server.config.waitFailure(s.Context(), s.method, pawl.Wait(s.Context(), s.server.gate, s.request)); err != nil {
		s.failure.Store(&err)
		return err
	}
	return nil
}
