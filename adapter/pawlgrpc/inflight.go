package pawlgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
)

// busyRetry is the wait that a refusal for too many calls asks for. Nobody knows when a place will be free.
const busyRetry = 100 * time.Millisecond

// inFlight is what the two sides have in common.
type inFlight struct {
	config config
	gate   inflight.Gate
}

func newInFlight(g inflight.Gate, client bool, opts []Option) (inFlight, error) {
	c, err := configure(client, opts)
	switch {
	case err != nil:
	case isNil(g):
		err = errNilGate
	case c.layers != nil || c.cost != nil || c.plan != nil || c.dryRun != nil || c.attributes != nil || c.perMessage || c.maxPause != defaultMaxPause:
		err = fmt.Errorf("%w option: a limit on calls in flight has no Layer, Cost, Plan, DryRun, Attributes, PerMessage or MaxPause", pawl.ErrInvalid)
	case client:
		c.maxWait = math.MaxInt64
	case c.priority != nil && c.maxWait == 0:
		err = fmt.Errorf("%w option: Priority orders those who wait, and needs MaxWait", pawl.ErrInvalid)
	}
	return inFlight{c, g}, err
}

func (f *inFlight) request(ctx context.Context, method, usualKey string) inflight.Request {
	r := inflight.Request{Key: f.config.request(ctx, method, usualKey).Key, MaxWait: f.config.maxWait}
	if f.config.priority != nil {
		r.Priority = f.config.priority(ctx, method)
	}
	return r
}

// end reports the result of a call. The time of one that has failed in another way is not that of the work.
func end(ctx context.Context, p *inflight.Permit, err error) {
	switch code := status.Code(err); {
	case code == codes.DeadlineExceeded || code == codes.Unavailable || errors.Is(ctx.Err(), context.DeadlineExceeded):
		p.Overloaded()
	case err == nil || ctx.Err() != nil:
		p.Done()
	default:
		p.Release()
	}
}

// InFlight has the interceptors of a server that limits its calls in flight. Make one with [NewInFlight].
//
// A call has a place until its handler returns or panics. A refusal is as that of a [Server], with a wait of 100 ms.
// Its code is Unavailable if the gate is an [*inflight.Limiter], and otherwise ResourceExhausted, as the limit is then the client's own.
// A unary call that ends with Unavailable or past its deadline is reported as an overload. The time of a stream tells an adaptive limit nothing.
type InFlight struct {
	inFlight
	keyless bool
}

// NewInFlight returns interceptors that ask g for a place for each call. The default key is as in [NewServer]. It takes [KeyByMetadata],
// [KeyBy], [Skip], [MaxWait], [Priority], [OnRefusal] and [OnError]. Its error wraps [pawl.ErrInvalid].
func NewInFlight(g inflight.Gate, opts ...Option) (*InFlight, error) {
	f, err := newInFlight(g, false, opts)
	if err != nil {
		return nil, err
	}
	_, keyless := g.(*inflight.Limiter)
	return &InFlight{f, keyless}, nil
}

// Unary is a [grpc.UnaryServerInterceptor].
func (s *InFlight) Unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	permit, trailer, err := s.admit(ctx, info.FullMethod)
	if err != nil {
		_ = grpc.SetTrailer(ctx, trailer) // It fails only if the call has ended.
		return nil, err
	}
	defer permit.Release()
	reply, err := handler(ctx, request)
	end(ctx, &permit, err)
	return reply, err
}

// Stream is a [grpc.StreamServerInterceptor].
func (s *InFlight) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	permit, trailer, err := s.admit(stream.Context(), info.FullMethod)
	if err != nil {
		stream.SetTrailer(trailer)
		return err
	}
	defer permit.Release()
	return handler(service, stream)
}

func (s *InFlight) admit(ctx context.Context, method string) (permit inflight.Permit, trailer metadata.MD, err error) {
	if s.config.skips(ctx, method) {
		return permit, nil, nil
	}
	r := s.request(ctx, method, s.config.usualKey(ctx))
	permit, err = s.gate.Admit(ctx, r)
	switch {
	case err == nil:
		return permit, nil, nil
	case ctx.Err() != nil:
		return permit, nil, status.FromContextError(ctx.Err()).Err()
	case !errors.Is(err, inflight.ErrRefused):
		return permit, nil, s.config.failure(ctx, method, err)
	}
	code := codes.ResourceExhausted
	if s.keyless {
		code = codes.Unavailable
	}
	trailer, err = pushback(ctx, code, tooManyCalls, busyRetry)
	if s.config.onRefusal != nil {
		err = cmp.Or(s.config.onRefusal(ctx, method, Outcome{Layer: "default", Key: r.Key, Cost: 1, Decision: pawl.Decision{RetryAfter: busyRetry}}), err)
	}
	return permit, trailer, err
}

const tooManyCalls = "too many calls in flight"

// InFlightClient has the interceptors of a client that limits its calls in flight. Make one with [NewInFlightClient].
//
// A call waits for a place, and fails with DeadlineExceeded as soon as it could not end in time, or with ResourceExhausted if the line is full.
// A unary call that ends with Unavailable, ResourceExhausted or DeadlineExceeded is reported as an overload.
// A stream has its place until it has been read to its end, or its context ends.
type InFlightClient struct{ inFlight }

// NewInFlightClient returns interceptors that ask g for a place for each call. The default key is the connection's target.
// It takes [KeyBy], [Skip], [Priority] and [OnError]. Its error wraps [pawl.ErrInvalid].
func NewInFlightClient(g inflight.Gate, opts ...Option) (*InFlightClient, error) {
	f, err := newInFlight(g, true, opts)
	if err != nil {
		return nil, err
	}
	return &InFlightClient{f}, nil
}

// Unary is a [grpc.UnaryClientInterceptor].
func (c *InFlightClient) Unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	permit, err := c.await(ctx, method, conn)
	if err != nil {
		return err
	}
	defer permit.Release()
	err = invoke(ctx, method, request, reply, conn, opts...)
	if status.Code(err) == codes.ResourceExhausted {
		permit.Overloaded()
	}
	end(ctx, &permit, err)
	return err
}

// Stream is a [grpc.StreamClientInterceptor].
func (c *InFlightClient) Stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	permit, err := c.await(ctx, method, conn)
	if err != nil {
		return nil, err
	}
	stream, err := open(ctx, desc, conn, method, append(slices.Clip(opts), grpc.OnFinish(func(error) { permit.Release() }))...)
	if err != nil {
		permit.Release()
	}
	return stream, err
}

func (c *InFlightClient) await(ctx context.Context, method string, conn *grpc.ClientConn) (permit inflight.Permit, err error) {
	if c.config.skips(ctx, method) {
		return permit, nil
	}
	permit, err = c.gate.Admit(ctx, c.request(ctx, method, conn.Target()))
	switch {
	case err == nil:
		return permit, nil
	case ctx.Err() != nil:
		return permit, status.FromContextError(ctx.Err()).Err()
	case !errors.Is(err, inflight.ErrRefused):
		return permit, c.config.failure(ctx, method, err)
	case errors.Is(err, context.DeadlineExceeded):
		return permit, status.Error(codes.DeadlineExceeded, tooManyCalls+" to end by the deadline")
	}
	return permit, status.Error(codes.ResourceExhausted, tooManyCalls)
}
