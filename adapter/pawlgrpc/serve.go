package pawlgrpc

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/pipeline"
)

// Unary is a [grpc.UnaryServerInterceptor].
func (s *Server) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	var v pipeline.Verdict
	defer v.Release()
	inner, trailer, err := s.admit(call{ctx, info.FullMethod}, &v)
	if err != nil {
		_ = grpc.SetTrailer(ctx, trailer) // It fails only if the call has ended.
		return nil, err
	}
	reply, err := handler(inner, request)
	switch endOf(ctx, err) {
	case overloaded:
		v.Overloaded()
	case done:
		v.Done()
	default:
	}
	return reply, err
}

// Stream is a [grpc.StreamServerInterceptor]. It asks when the stream opens.
func (s *Server) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	var v pipeline.Verdict
	defer v.Release()
	ctx, trailer, err := s.admit(call{stream.Context(), info.FullMethod}, &v)
	if err != nil {
		stream.SetTrailer(trailer)
		return err
	}
	inner := &serverStream{ServerStream: stream, server: s, call: call{ctx, info.FullMethod}}
	for i := 0; s.perMessage && i < v.Len(); i++ {
		if c := v.Describe(i, new(pawl.Decision)); c != nil && c.Gate != nil && !c.Limit.Shadow {
			inner.claims = append(inner.claims, *c)
		}
	}
	err = handler(service, inner)
	if failure := inner.failure.Load(); failure != nil {
		return *failure // The client must hear of a lost message, whatever the handler made of it.
	}
	return err
}

// admit returns the context for a call's handler, or the status and the trailer of a call that is not to go on.
func (s *Server) admit(c call, v *pipeline.Verdict) (_ context.Context, trailer metadata.MD, err error) {
	err = s.limits.Admit(c.ctx, c, v)
	inner := s.limits.Context(c.ctx, v)
	if err == nil && v.Allowed {
		return inner, nil, nil
	}
	trailer, err = s.conclude(call{inner, c.method}, v, err)
	if err != nil && pipeline.IsInside(c.ctx) {
		pipeline.CancelInnermost(c.ctx, serversDirectlyAround())
	}
	return inner, trailer, err
}

// conclude sets no header: a client does not retry a call once it has had one.
func (s *Server) conclude(c call, v *pipeline.Verdict, err error) (trailer metadata.MD, _ error) {
	o, refused := v.Refusal()
	switch {
	case s.dryRun != nil && err != nil:
		_ = s.failure(c.ctx, c.method, err) // It is only reported.
	case s.dryRun != nil && refused:
		s.dryRun(c.ctx, c.method, o)
	case errors.Is(err, pipeline.ErrMalformed):
		return nil, status.Error(codes.InvalidArgument, err.Error())
	case err != nil:
		return nil, s.failure(c.ctx, c.method, err)
	case refused:
		_, isServersOwn := s.layer.Places.(*inflight.Limiter)
		trailer, err = refusal(c.ctx, &o, isServersOwn)
		if s.onRefusal != nil {
			err = cmp.Or(s.onRefusal(c.ctx, c.method, o), err)
		}
		return trailer, err
	}
	return nil, nil
}

// serversDirectlyAround counts the Servers that have called the present one with no other interceptor between.
// grpc-go chains interceptors by closures that tell nothing of each other, so only the stack shows that.
// If it ever has other frames there, none is counted, and the outer limits stay charged.
func serversDirectlyAround() (count int) {
	var stack [32]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(1, stack[:])])
	frame, more := frames.Next()
	own := strings.TrimSuffix(frame.Function, "serversDirectlyAround")
	for ; more; frame, more = frames.Next() {
		switch method, isOwn := strings.CutPrefix(frame.Function, own); {
		case isOwn && (method == "(*Server).Unary" || method == "(*Server).Stream"):
			count++
		case !isOwn && !strings.HasPrefix(frame.Function, "google.golang.org/grpc."):
			return max(count-1, 0)
		}
	}
	return max(count-1, 0)
}

type serverStream struct {
	grpc.ServerStream
	server *Server
	call
	// claims are what each message costs under PerMessage. begun is set by the first, for which the opening has paid.
	claims  []pipeline.Claim
	begun   bool
	failure atomic.Pointer[error]
}

func (s *serverStream) Context() context.Context { return s.ctx }

// RecvMsg waits after it has received, so that the end of the stream is free.
func (s *serverStream) RecvMsg(message any) error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	if err := s.ServerStream.RecvMsg(message); err != nil || !s.begun || s.claims == nil {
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
	if s.server.dryRun != nil {
		var v pipeline.Verdict
		_, err := s.server.conclude(s.call, &v, v.Decide(s.ctx, s.claims, pipeline.Terms{MaxWait: s.server.flow.MaxWait, DryRun: true}))
		return err
	}
	checks := make([]pawl.Check, 0, 8)
	for _, c := range s.claims {
		checks = append(checks, pawl.Check{Gate: c.Gate, Key: c.Key, Cost: c.Cost})
	}
	_, err := pawl.WaitAll(s.ctx, checks...)
	return s.server.waitFailure(s.ctx, s.method, err)
}
