package pawlgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/pawl/pawl"
)

// Client has the interceptors of a client. Make one with [NewClient].
//
// A call waits for its permit, and fails at once with DeadlineExceeded if that would come too late. When a server answers
// ResourceExhausted or Unavailable with RetryInfo, calls with that key wait for as long, and go on at the gate's pace.
// The attempts of gRPC's own retry policy are below the interceptors, and take no further permit.
type Client struct {
	config config
	pacer  *pawl.Pacer
}

// NewClient returns interceptors that pace calls by g. The default key is the connection's target. Its error wraps [pawl.ErrInvalid].
func NewClient(g pawl.Gate, opts ...Option) (*Client, error) {
	c, err := configureClient(opts, "is for a limit on calls in flight", "Priority")
	if err != nil {
		return nil, err
	}
	pacer, err := pawl.NewPacer(g)
	if err != nil {
		return nil, err
	}
	return &Client{config: c, pacer: pacer}, nil
}

// configureClient fails, for the given reason, on some options besides those of a server.
func configureClient(opts []Option, reason string, refused ...string) (config, error) {
	logs, err := pawl.New(pawl.GCRA(pawl.Every(10*time.Second), 1))
	c := config{maxPause: time.Minute, onError: func(ctx context.Context, method string, err error) {
		if logs.Allow() {
			slog.WarnContext(ctx, "pawlgrpc: the gate gave no answer", "method", method, "error", err)
		}
	}}
	err = cmp.Or(err, c.apply(opts), c.without(reason, refused...), c.without("is for a server",
		"Layer", "Name", "KeyByMetadata", "KeyByNetwork", "IPv6Prefix", "Attributes", "Plan", "DryRun", "OnRefusal", "MaxWait"))
	if err != nil {
		return c, fmt.Errorf("%w option: %w", pawl.ErrInvalid, err)
	}
	return c, nil
}

func (c *config) skips(ctx context.Context, method string) bool {
	return c.layer.Skip != nil && c.layer.Skip(call{ctx, method})
}

// request returns that of a client's call.
func (c *config) request(ctx context.Context, method, target string) pawl.Request {
	r := pawl.Request{Key: target}
	if c.layer.KeyBy != nil {
		r.Key = c.layer.KeyBy(call{ctx, method}, target)
	}
	if c.layer.Cost != nil {
		r.Cost = c.layer.Cost(call{ctx, method})
	}
	return r
}

// Unary is a [grpc.UnaryClientInterceptor].
func (c *Client) Unary(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if c.config.skips(ctx, method) {
		return invoke(ctx, method, request, reply, conn, opts...)
	}
	r := c.config.request(ctx, method, conn.Target())
	if err := c.await(ctx, method, r); err != nil {
		return err
	}
	return c.heed(r.Key, invoke(ctx, method, request, reply, conn, opts...))
}

// Stream is a [grpc.StreamClientInterceptor]. It waits before the stream opens.
func (c *Client) Stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if c.config.skips(ctx, method) {
		return open(ctx, desc, conn, method, opts...)
	}
	r := c.config.request(ctx, method, conn.Target())
	if err := c.await(ctx, method, r); err != nil {
		return nil, err
	}
	s := &clientStream{client: c, ctx: ctx, abort: func(error) {}, method: method, request: r}
	if c.config.perMessage {
		s.ctx, s.abort = context.WithCancelCause(ctx)
		opts = append(slices.Clip(opts), grpc.OnFinish(func(error) { s.abort(nil) }))
	}
	stream, err := open(s.ctx, desc, conn, method, opts...)
	if err != nil {
		s.abort(nil)
		return nil, c.heed(r.Key, err)
	}
	s.ClientStream = stream
	return s, nil
}

func (c *Client) await(ctx context.Context, method string, r pawl.Request) error {
	return c.config.waitFailure(ctx, method, c.pacer.Wait(ctx, r))
}

// heed pauses the key if the result of a call asks for it, and returns that result.
func (c *Client) heed(key string, err error) error {
	if pause := min(retryDelay(err), c.config.maxPause); pause > 0 {
		c.pacer.PauseUntil(key, time.Now().Add(pause))
	}
	return err
}

type clientStream struct {
	grpc.ClientStream
	client *Client
	// ctx is kept because asking the stream for its own would turn retries off. Under PerMessage, abort ends it.
	ctx     context.Context
	abort   context.CancelCauseFunc
	method  string
	request pawl.Request
	// charging is set under PerMessage by the first message, for which the opening has paid.
	charging bool
}

// noPermit is the cause of a stream that was aborted for want of one.
type noPermit struct{ error }

// SendMsg aborts the stream if it gets no permit, as callers expect of an error other than io.EOF.
func (s *clientStream) SendMsg(message any) error {
	if s.charging {
		// A stream whose context has ended goes on sending for a moment, so it must not be given the message.
		if err := s.client.await(s.ctx, s.method, s.request); s.ctx.Err() != nil {
			return io.EOF
		} else if err != nil {
			s.abort(noPermit{err})
			return err
		}
	}
	s.charging = s.client.config.perMessage
	return s.ClientStream.SendMsg(message)
}

func (s *clientStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if cause, aborted := errors.AsType[noPermit](context.Cause(s.ctx)); err != nil && aborted {
		return cause.error
	}
	return s.client.heed(s.request.Key, err)
}
