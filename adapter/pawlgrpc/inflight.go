package pawlgrpc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
)

// InFlightClient has the interceptors of a client that limits its calls in flight. Make one with [NewInFlightClient].
//
// A call waits for a place, and fails with DeadlineExceeded as soon as it could not end in time, or with ResourceExhausted if the line is full.
// A unary call that ends with Unavailable, ResourceExhausted or DeadlineExceeded is reported as an overload.
// A stream has its place until it has been read to its end, or its context ends.
type InFlightClient struct {
	config config
	gate   inflight.Gate
}

// NewInFlightClient returns interceptors that ask g for a place for each call. The default key is the connection's target.
// It takes [KeyBy], [Skip], [Priority] and [OnError]. Its error wraps [pawl.ErrInvalid].
func NewInFlightClient(g inflight.Gate, opts ...Option) (*InFlightClient, error) {
	c, err := configureClient(opts, "is for rates", "Cost", "PerMessage", "MaxPause")
	if err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(g); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("%w gate: it is nil", pawl.ErrInvalid)
	}
	return &InFlightClient{c, g}, nil
}

// Unary is a [grpc.UnaryClientInterceptor].
func (c *InFlightClient) Unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	permit, err := c.await(ctx, method, conn)
	if err != nil {
		return err
	}
	defer permit.Release()
	err = invoke(ctx, method, request, reply, conn, opts...)
	if end := endOf(ctx, err); end == overloaded || status.Code(err) == codes.ResourceExhausted {
		permit.Overloaded()
	} else if end == done {
		permit.Done()
	}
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
	r := inflight.Request{Key: c.config.request(ctx, method, conn.Target()).Key, MaxWait: math.MaxInt64}
	if priority := c.config.flow.Priority; priority != nil {
		r.Priority = priority(call{ctx, method})
	}
	permit, err = c.gate.Admit(ctx, r)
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
