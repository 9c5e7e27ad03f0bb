package pawlgrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/internal/testkit/check"
)

const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.001s",
	"maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`

type service struct {
	testpb.UnimplementedTestServiceServer
}

func (service) EmptyCall(context.Context, *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, nil
}

func (service) StreamingInputCall(stream testpb.TestService_StreamingInputCallServer) error {
	for count := int32(0); ; count++ {
		if _, err := stream.Recv(); errors.Is(err, io.EOF) {
			return stream.SendAndClose(&testpb.StreamingInputCallResponse{AggregatedPayloadSize: count})
		} else if err != nil {
			return stream.SendAndClose(&testpb.StreamingInputCallResponse{}) // A careless handler.
		}
	}
}

func keyed(text string) pawl.Gate {
	return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(text)))))
}

type gateFunc func(pawl.Request) (pawl.Decision, error)

func (f gateFunc) Decide(_ context.Context, r pawl.Request) (pawl.Decision, error) { return f(r) }

func limits(text string, opts ...pawlgrpc.Option) *pawlgrpc.Server {
	return check.Must(pawlgrpc.NewServer(keyed(text), opts...))
}

func paced(text string, opts ...pawlgrpc.Option) []grpc.DialOption {
	c := check.Must(pawlgrpc.NewClient(keyed(text), opts...))
	return []grpc.DialOption{grpc.WithUnaryInterceptor(c.Unary), grpc.WithStreamInterceptor(c.Stream)}
}

type caller struct {
	testpb.TestServiceClient
	start time.Time
}

type interceptors interface {
	Unary(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error)
	Stream(any, grpc.ServerStream, *grpc.StreamServerInfo, grpc.StreamHandler) error
}

func connectOver(t *testing.T, listener net.Listener, s interceptors, opts ...grpc.DialOption) caller {
	server := grpc.NewServer(grpc.UnaryInterceptor(s.Unary), grpc.StreamInterceptor(s.Stream))
	testpb.RegisterTestServiceServer(server, service{})
	go func() { check.Is(t, server.Serve(listener), nil) }()
	conn := check.Must(grpc.NewClient("passthrough:///"+listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	t.Cleanup(func() {
		check.Is(t, conn.Close(), nil)
		server.Stop()
	})
	return caller{testpb.NewTestServiceClient(conn), time.Now()}
}

// connect joins a real client and server in memory, so that they fit in a bubble.
func connect(t *testing.T, s interceptors, opts ...grpc.DialOption) caller {
	listener := bufconn.Listen(1 << 16)
	return connectOver(t, listener, s, append(opts, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))...)
}

func (c caller) outcome(err error) string {
	return fmt.Sprint(status.Code(err), " at ", time.Since(c.start))
}

func (c caller) unary(ctx context.Context, opts ...grpc.CallOption) error {
	return check.Error(c.EmptyCall(ctx, &testpb.Empty{}, opts...))
}

func (c caller) stream(ctx context.Context, messages int32, opts ...grpc.CallOption) error {
	stream, err := c.StreamingInputCall(ctx, opts...)
	for i := int32(0); i < messages && err == nil; i++ {
		err = stream.Send(&testpb.StreamingInputCallRequest{})
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	reply, err := stream.CloseAndRecv()
	if err == nil && reply.GetAggregatedPayloadSize() != messages {
		return fmt.Errorf("%d of %d messages arrived", reply.GetAggregatedPayloadSize(), messages)
	}
	return err
}

type call func(caller, context.Context, ...grpc.CallOption) error

// eachKind runs a test in a bubble, once with unary calls and once with streams.
func eachKind(t *testing.T, test func(*testing.T, call)) {
	for name, do := range map[string]call{
		"unary":  caller.unary,
		"stream": func(c caller, ctx context.Context, opts ...grpc.CallOption) error { return c.stream(ctx, 2, opts...) },
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, do) }) })
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestRefusalSaysWhenToRetry(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		for text, want := range map[string]string{"3/s burst 1": "333.333334ms [334]", "1/100day": "2400h0m0s [2147483647]", "0/s burst 1": "never [-1]"} {
			c := connect(t, limits(text))
			check.Is(t, do(c, t.Context()), nil)
			var trailer metadata.MD
			refused, delay := status.Convert(do(c, t.Context(), grpc.Trailer(&trailer))), "never"
			for _, detail := range refused.Details() {
				delay = detail.(*errdetails.RetryInfo).GetRetryDelay().AsDuration().String()
			}
			check.Equal(t, text, fmt.Sprint(refused.Code(), " ", delay, " ", trailer["grpc-retry-pushback-ms"]), "ResourceExhausted "+want)
		}
	})
}

func TestRetryPolicyObeysThePushback(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		c := connect(t, limits("1/7s"), append(paced("unlimited"), grpc.WithDefaultServiceConfig(retryPolicy))...)
		check.Same(t, "calls", []string{c.outcome(do(c, t.Context())), c.outcome(do(c, t.Context()))}, "OK at 0s", "OK at 7s")
	})
}

func TestRetryPolicyObeysThePushbackOverLoopback(t *testing.T) {
	c := connectOver(t, check.Must(net.Listen("tcp", "127.0.0.1:0")), limits("5/s burst 1"), grpc.WithDefaultServiceConfig(retryPolicy))
	for range 3 {
		check.Is(t, c.unary(t.Context()), nil)
	}
}

func TestServerOptions(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		c := connect(t, limits("2/s", pawlgrpc.MaxWait(time.Second), pawlgrpc.KeyByMetadata(" User"),
			pawlgrpc.Cost(func(context.Context, string) int64 { return 2 }),
			pawlgrpc.Skip(func(ctx context.Context, _ string) bool {
				return metadata.ValueFromIncomingContext(ctx, "user")[0] == "root"
			}),
			pawlgrpc.Skip(func(context.Context, string) bool { return false })))
		as := func(ctx context.Context, user string) string {
			return c.outcome(do(c, metadata.AppendToOutgoingContext(ctx, "user", user)))
		}
		ctx := t.Context()
		check.Same(t, "calls", []string{as(ctx, "ann"), as(ctx, "bob"), as(ctx, "root"), as(ctx, "root"), as(within(t, time.Second/2), "ann"), as(ctx, "ann")},
			"OK at 0s", "OK at 0s", "OK at 0s", "OK at 0s", "ResourceExhausted at 0s", "OK at 1s")
	})
}

func TestServerKeys(t *testing.T) {
	byUser := pawlgrpc.KeyByMetadata("user")
	tcp := func(text string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text)) }
	for _, c := range []struct {
		addr       net.Addr
		user, want string
		opts       []pawlgrpc.Option
	}{
		{addr: tcp("[::ffff:192.0.2.1]:9"), want: "192.0.2.1"},
		{addr: tcp("[2001:db8::1%eth0]:9"), want: "2001:db8::/56"},
		{addr: &net.UnixAddr{}, want: "unknown"},
		{want: "unknown"},
		{tcp("192.0.2.1:9"), "ann", "ann", []pawlgrpc.Option{byUser}},
		{tcp("192.0.2.1:9"), "address:192.0.2.2", "address:192.0.2.1", []pawlgrpc.Option{byUser}},
		{tcp("192.0.2.1:9"), "ann", "ann/m", []pawlgrpc.Option{byUser, pawlgrpc.KeyBy(func(_ context.Context, method, key string) string { return key + method })}},
	} {
		var key string
		s := check.Must(pawlgrpc.NewServer(gateFunc(func(r pawl.Request) (pawl.Decision, error) {
			key = r.Key
			return pawl.Decision{}, nil
		}), c.opts...))
		ctx := metadata.NewIncomingContext(peer.NewContext(t.Context(), &peer.Peer{Addr: c.addr}), metadata.Pairs("user", c.user))
		check.Equal(t, "code", status.Code(check.Error(s.Unary(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/m"}, nil))), codes.ResourceExhausted)
		check.Equal(t, "key", key, c.want)
	}
}

func TestDegradedRefusalSaysSo(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		closed := gateFunc(func(pawl.Request) (pawl.Decision, error) {
			return pawl.Decision{Degraded: true, RetryAfter: time.Second}, nil
		})
		refused := status.Convert(do(connect(t, check.Must(pawlgrpc.NewServer(closed))), t.Context()))
		check.Equal(t, "the status", fmt.Sprint(refused.Code(), ": ", refused.Message()), "ResourceExhausted: the rate limit could not be checked")
	})
}

func TestGateErrorIsReportedAndNotSent(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		secret, reports := errors.New("secret"), make(chan error, 1)
		down := gateFunc(func(pawl.Request) (pawl.Decision, error) { return pawl.Decision{}, secret })
		report := pawlgrpc.OnError(func(_ context.Context, _ string, err error) { reports <- err })
		client := check.Must(pawlgrpc.NewClient(down, report))
		for _, c := range []caller{
			connect(t, check.Must(pawlgrpc.NewServer(down, report))),
			connect(t, limits("unlimited"), grpc.WithUnaryInterceptor(client.Unary), grpc.WithStreamInterceptor(client.Stream)),
		} {
			check.Is(t, do(c, t.Context()), status.Error(codes.Unavailable, "the rate limiter gave no answer"))
			check.Is(t, <-reports, secret)
		}
	})
}

func TestClientPacesWithinTheDeadline(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		c := connect(t, limits("1/s"), paced("1/s")...)
		gone, leave := context.WithCancel(t.Context())
		time.AfterFunc(1100*time.Millisecond, leave)
		var outcomes []string
		for _, ctx := range []context.Context{t.Context(), within(t, time.Second/2), t.Context(), gone, t.Context()} {
			outcomes = append(outcomes, c.outcome(do(c, ctx)))
		}
		check.Same(t, "calls", outcomes, "OK at 0s", "DeadlineExceeded at 0s", "OK at 1s", "Canceled at 1.1s", "OK at 2s")
	})
}

func TestClientPausesAsTheServerAsksUpToACap(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		for text, want := range map[string]string{"1/5s": "OK at 5s", "1/h": "ResourceExhausted at 9s"} {
			c := connect(t, limits(text), paced("unlimited", pawlgrpc.MaxPause(9*time.Second))...)
			check.Same(t, text, []string{c.outcome(do(c, t.Context())), c.outcome(do(c, t.Context())), c.outcome(do(c, t.Context()))},
				"OK at 0s", "ResourceExhausted at 0s", want)
		}
	})
}

func TestPerMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for text, want := range map[string]string{"1/s": "OK at 3s", "1/h": "DeadlineExceeded at 0s", "0/s burst 2": "ResourceExhausted at 0s"} {
			c := connect(t, limits(text, pawlgrpc.PerMessage()))
			check.Equal(t, "server "+text, c.outcome(c.stream(within(t, time.Minute), 4)), want)
			c = connect(t, limits("unlimited"), paced(text, pawlgrpc.PerMessage())...)
			check.Equal(t, "client "+text, c.outcome(c.stream(within(t, time.Minute), 4)), want)
		}
	})
}

func TestStreamThatGotNoPermitSendsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, limits("unlimited"), paced("1/h", pawlgrpc.PerMessage())...)
		stream, message := check.Must(c.StreamingInputCall(within(t, time.Minute))), &testpb.StreamingInputCallRequest{}
		check.Is(t, stream.Send(message), nil)
		check.Equal(t, "second", status.Code(stream.Send(message)), codes.DeadlineExceeded)
		check.Is(t, stream.Send(message), io.EOF)
		check.Equal(t, "status", status.Code(stream.RecvMsg(&testpb.StreamingInputCallResponse{})), codes.DeadlineExceeded)
	})
}

func TestBadOptionFailsWhenBuilt(t *testing.T) {
	g := keyed("1/s")
	for word, option := range map[string]pawlgrpc.Option{
		"nil": nil, "KeyBy": pawlgrpc.KeyBy(nil), "Cost": pawlgrpc.Cost(nil), "Skip": pawlgrpc.Skip(nil), "OnError": pawlgrpc.OnError(nil),
		"MaxWait": pawlgrpc.MaxWait(-1), "MaxPause": pawlgrpc.MaxPause(-1), "KeyByMetadata": pawlgrpc.KeyByMetadata("api key"),
	} {
		check.Is(t, check.Error(pawlgrpc.NewServer(g, option)), pawl.ErrInvalid, word)
		check.Is(t, check.Error(pawlgrpc.NewClient(g, option)), pawl.ErrInvalid, word)
	}
	check.Is(t, check.Error(pawlgrpc.NewServer(g, pawlgrpc.MaxPause(1))), pawl.ErrInvalid, "for a client")
	check.Is(t, check.Error(pawlgrpc.NewClient(g, pawlgrpc.MaxWait(1))), pawl.ErrInvalid, "for a server")
	check.Is(t, check.Error(pawlgrpc.NewServer(pawl.KeyedGate[string](nil))), pawl.ErrInvalid, "gate")
}

func TestCallersWhoHangUpLeaveTheRate(t *testing.T) {
	for side, connectTo := range map[string]func(*testing.T) caller{
		"server": func(t *testing.T) caller { return connect(t, limits("10/s burst 5", pawlgrpc.MaxWait(time.Minute))) },
		"client": func(t *testing.T) caller { return connect(t, limits("unlimited"), paced("10/s burst 5")...) },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := connectTo(t)
			var served atomic.Int64
			var calls sync.WaitGroup
			for range 300 {
				ctx, leave := context.WithCancel(t.Context())
				time.AfterFunc(time.Second, leave)
				calls.Go(func() {
					if _, err := c.EmptyCall(ctx, &testpb.Empty{}); err == nil {
						served.Add(1)
					}
				})
				time.Sleep(10*time.Millisecond + 1)
			}
			calls.Wait()
			check.Equal(t, side+": served in 4 s", served.Load(), 5+39)
		})
	}
}
