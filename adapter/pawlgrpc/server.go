package pawlgrpc

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl"
)

const addressPrefix = "address:"

// Server has the interceptors of a server. Make one with [NewServer], [NewLayers] or [NewRules].
//
// A refusal is ResourceExhausted, with the wait in RetryInfo and in the trailer grpc-retry-pushback-ms, which a client's
// retry policy obeys. If waiting cannot help, there is no RetryInfo. Then, or if the wait would pass the call's deadline, the trailer says not to retry.
type Server struct {
	config config
	// only is the limit of a server without layers.
	only layer
}

// NewServer returns interceptors that ask g about each call. The default key is the peer's IPv4 address or IPv6 /64,
// and "unknown" for all peers that have neither. Its error wraps [pawl.ErrInvalid].
func NewServer(g pawl.Gate, opts ...Option) (*Server, error) {
	c, err := configureFor(g, false, opts)
	if err != nil {
		return nil, err
	}
	return &Server{config: c, only: layer{c.limitConfig, "default", g}}, nil
}

// Unary is a [grpc.UnaryServerInterceptor].
func (s *Server) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	a, err := s.admit(ctx, info.FullMethod)
	defer a.end()
	if err != nil {
		_ = grpc.SetTrailer(ctx, a.trailer) // It fails only if the call has ended.
		return nil, err
	}
	return handler(a.ctx, request)
}

// Stream is a [grpc.StreamServerInterceptor]. It asks when the stream opens.
func (s *Server) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	a, err := s.admit(stream.Context(), info.FullMethod)
	defer a.end()
	switch {
	case err != nil:
		stream.SetTrailer(a.trailer)
		return err
	case s.config.layers != nil || s.config.judge != nil:
		return handler(service, decidedStream{stream, a.ctx})
	case !s.config.perMessage || a.check.Gate == nil:
		return handler(service, stream)
	}
	paced := &serverStream{ServerStream: stream, server: s, method: info.FullMethod, check: a.check}
	err = handler(service, paced)
	if failure := paced.failure.Load(); failure != nil {
		return *failure // The client must hear of a lost message, whatever the handler made of it.
	}
	return err
}

// admission is the context for a call's handler, or the trailer of its refusal. check is what a server without layers has asked, if anything.
type admission struct {
	ctx     context.Context
	trailer metadata.MD
	check   pawl.Check
	// done is as in pawl.Ruling.
	done func()
}

func (a admission) end() {
	if a.done != nil {
		a.done()
	}
}

func (s *Server) admit(ctx context.Context, method string) (a admission, err error) {
	a.ctx = ctx
	var o Outcome
	switch {
	case s.config.layers != nil:
		a.ctx, o, err = s.decideLayers(ctx, method)
	case s.config.judge != nil:
		o, err = s.rule(&a, method)
		if errors.Is(err, pawl.ErrInvalid) && s.config.dryRun == nil {
			return a, status.Error(codes.InvalidArgument, err.Error())
		}
	case s.config.skips(ctx, method):
		return a, nil
	default:
		a.check, err = s.only.check(ctx, method)
		if err == nil {
			o, err = s.ask(ctx, a.check)
		}
	}
	a.trailer, err = s.conclude(a.ctx, method, o, err)
	return a, err
}

func (s *Server) ask(ctx context.Context, c pawl.Check) (o Outcome, err error) {
	o = Outcome{Layer: s.only.name, Key: c.Key, Cost: cmp.Or(c.Cost, 1)}
	r := pawl.Request{Key: c.Key, Cost: c.Cost, MaxWait: s.config.maxWait}
	if s.config.dryRun != nil {
		o.Decision, err = c.Gate.Decide(ctx, r)
	} else {
		o.Decision, err = pawl.Admit(ctx, c.Gate, r)
	}
	return o, err
}

// conclude returns the status of a call that is not to go on. It sets no header: a client does not retry a call once it has had one.
func (s *Server) conclude(ctx context.Context, method string, o Outcome, err error) (trailer metadata.MD, _ error) {
	switch c := &s.config; {
	case c.dryRun != nil && err != nil:
		_ = c.failure(ctx, method, err) // It is only reported.
	case c.dryRun != nil && !o.Allowed:
		c.dryRun(ctx, method, o)
	case c.dryRun != nil:
	case err != nil || ctx.Err() != nil:
		return nil, c.failure(ctx, method, err)
	case !o.Allowed:
		trailer, err = refusal(ctx, o.Decision)
		if c.onRefusal != nil {
			err = cmp.Or(c.onRefusal(ctx, method, o), err)
		}
		return trailer, err
	}
	return nil, nil
}

// layer is a server's gate, with the way in which a call is put to it.
type layer struct {
	limitConfig
	name string
	gate pawl.Gate
}

func (l *layer) check(ctx context.Context, method string) (c pawl.Check, err error) {
	r := l.request(ctx, method, l.usualKey(ctx))
	c = pawl.Check{Gate: l.gate, Key: r.Key, Cost: r.Cost}
	if l.plan != nil {
		c.Gate, err = pawl.WithPolicy(l.gate, l.plan(ctx, method))
	}
	return c, err
}

func (l *limitConfig) usualKey(ctx context.Context) string {
	if l.metadata == "" {
		return pawl.AddressKey(address(ctx))
	}
	if values := metadata.ValueFromIncomingContext(ctx, l.metadata); len(values) > 0 {
		if value := strings.TrimSpace(values[0]); value != "" && !strings.HasPrefix(value, addressPrefix) {
			return value
		}
	}
	return addressPrefix + pawl.AddressKey(address(ctx))
}

// address returns the peer's IP address, which is not valid if it has none.
func address(ctx context.Context) netip.Addr {
	var addrPort netip.AddrPort
	if p, ok := peer.FromContext(ctx); ok && p != nil && p.Addr != nil {
		addrPort, _ = netip.ParseAddrPort(p.Addr.String())
	}
	return addrPort.Addr()
}

type serverStream struct {
	grpc.ServerStream
	server *Server
	method string
	check  pawl.Check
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
	if err := s.await(); err != nil {
		s.failure.Store(&err)
		return err
	}
	return nil
}

func (s *serverStream) await() error {
	ctx, c := s.Context(), s.check
	if s.server.config.dryRun == nil {
		return s.server.config.waitFailure(ctx, s.method, pawl.Wait(ctx, c.Gate, pawl.Request{Key: c.Key, Cost: c.Cost}))
	}
	o, err := s.server.ask(ctx, c)
	_, err = s.server.conclude(ctx, s.method, o, err)
	return err
}
