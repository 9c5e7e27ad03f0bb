package recipes

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

// This file mounts the same limits on each protocol, for the scenarios of scenarios_test.go.

// front is one of the four ways to mount a limit.
type front string

const (
	oneGate  front = "one gate"
	layered  front = "layers"
	fromFile front = "rules"
	inFlight front = "in flight"
)

// limit has one key for all requests. It has a rate unless its front is inFlight, and places if that is inFlight or fromFile.
type limit struct {
	front   front
	name    string
	maxWait time.Duration
	// The hooks may be nil. observe is that of the rate's gate.
	dryRun, onRefusal, observe func()

	set    *rules.Set
	gate   pawl.Gate
	keys   *pawl.Keyed[string]
	places *inflight.Limiter
}

// newLimit returns one with room for so many requests, which regains a token each second.
func newLimit(f front, name string, room int) *limit {
	l := &limit{front: f, name: name, places: check.Must(inflight.New(inflight.Config{Limit: room}))}
	policy := pawl.GCRA(pawl.Every(time.Second), int64(room))
	l.keys = check.Must(pawl.NewKeyed[string](policy))
	l.gate = pawl.Wrap(pawl.KeyedGate(l.keys), pawl.Hooks{
		Key: func(string) string { return "" },
		Observe: func(context.Context, pawl.Request, pawl.Decision, error) {
			if l.observe != nil {
				l.observe()
			}
		},
	})
	l.set = check.Must(rules.New(rules.Config{Limits: []rules.Limit{{Name: name, Policy: policy}, {Name: name + " at once", InFlight: room}}}, rules.Options{
		NewGate:     func(string, pawl.Policy) (pawl.Gate, error) { return l.gate, nil },
		NewInFlight: func(string, int) (inflight.Gate, error) { return l.places, nil },
	}))
	return l
}

func (l *limit) used() int64 { return tables{"": l.keys}.used("", "") }

func (l *limit) held() int { return l.places.Stats().InFlight }

// roomy is the other layer of layers.
func roomy() pawl.Gate {
	return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](pawl.GCRA(pawl.Every(time.Second), 100))))
}

// result is an answer in words that both protocols have.
type result string

const (
	served result = "served"
	// tooMany is 429 or ResourceExhausted, and unavailable is 503 or Unavailable. Both have asked for a wait.
	tooMany     result = "too many"
	unavailable result = "unavailable"
	// broken is a call that has been given up, or has met a panic.
	broken result = "broken"
)

func (l *limit) refusal() result {
	if l.front == inFlight {
		return unavailable
	}
	return tooMany
}

// protocol starts a server with some limits, the outermost first. A nil one stands for other middleware.
type protocol struct {
	start     func(t *testing.T, work func(context.Context), limits ...*limit) (call func(context.Context) result)
	outcomeOf func(context.Context, string) (pawlhttp.Outcome, bool)
	settle    func(context.Context, string, int64) error
}

var protocols = map[string]protocol{
	"HTTP":        {startHTTP, pawlhttp.OutcomeOf, pawlhttp.Settle},
	"gRPC unary":  {grpcCalls{}.start, pawlgrpc.OutcomeOf, pawlgrpc.Settle},
	"gRPC stream": {grpcCalls{streams: true}.start, pawlgrpc.OutcomeOf, pawlgrpc.Settle},
}

func (l *limit) middleware() func(http.Handler) http.Handler {
	if l == nil {
		return func(next http.Handler) http.Handler { return http.HandlerFunc(next.ServeHTTP) }
	}
	opts := []pawlhttp.Option{pawlhttp.MaxWait(l.maxWait)}
	if l.dryRun != nil {
		opts = append(opts, pawlhttp.DryRun(func(*http.Request, string, pawl.Decision) { l.dryRun() }))
	}
	if l.onRefusal != nil {
		opts = append(opts, pawlhttp.OnRefusal(func(http.ResponseWriter, *http.Request, pawl.Decision) { l.onRefusal() }))
	}
	switch l.front {
	case oneGate:
		return pawlhttp.Middleware(l.gate, append(opts, pawlhttp.Name(l.name))...)
	case layered:
		return pawlhttp.Layers(append(opts, pawlhttp.Layer("roomy", roomy()), pawlhttp.Layer(l.name, l.gate))...)
	case fromFile:
		return pawlhttp.Rules(l.set, opts...)
	default:
		return pawlhttp.InFlight(l.places, append(opts, pawlhttp.Name(l.name))...)
	}
}

func startHTTP(t *testing.T, work func(context.Context), limits ...*limit) func(context.Context) result {
	var handler http.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { work(r.Context()) })
	for _, l := range slices.Backward(limits) {
		handler = l.middleware()(handler)
	}
	client := serve(t, handler)
	client.Transport.(*http.Transport).DisableKeepAlives = true // Or it would send a request again after a panic.
	return func(ctx context.Context) result {
		got := get(ctx, client, "/")
		switch asksForWait := got.header.Get("Retry-After") != ""; {
		case got.status == http.StatusOK:
			return served
		case got.status == http.StatusTooManyRequests && asksForWait:
			return tooMany
		case got.status == http.StatusServiceUnavailable && asksForWait:
			return unavailable
		case got.status == 0:
			return broken
		}
		return result(fmt.Sprint(got))
	}
}

func (l *limit) interceptors() (grpc.UnaryServerInterceptor, grpc.StreamServerInterceptor) {
	if l == nil {
		return recoverUnary, recoverStream
	}
	opts := []pawlgrpc.Option{pawlgrpc.MaxWait(l.maxWait)}
	if l.dryRun != nil {
		opts = append(opts, pawlgrpc.DryRun(func(context.Context, string, pawlgrpc.Outcome) { l.dryRun() }))
	}
	if l.onRefusal != nil {
		opts = append(opts, pawlgrpc.OnRefusal(func(context.Context, string, pawlgrpc.Outcome) error {
			l.onRefusal()
			return nil
		}))
	}
	var s *pawlgrpc.Server
	switch l.front {
	case oneGate:
		s = check.Must(pawlgrpc.NewServer(l.gate, append(opts, pawlgrpc.Name(l.name))...))
	case layered:
		s = check.Must(pawlgrpc.NewLayers(append(opts, pawlgrpc.Layer("roomy", roomy()), pawlgrpc.Layer(l.name, l.gate))...))
	case fromFile:
		s = check.Must(pawlgrpc.NewRules(l.set, opts...))
	default:
		s = check.Must(pawlgrpc.NewInFlight(l.places, append(opts, pawlgrpc.Name(l.name))...))
	}
	return s.Unary, s.Stream
}

func recoverInto(err *error) {
	if recover() != nil {
		*err = status.Error(codes.Aborted, "a panic")
	}
}

func recoverUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
	defer recoverInto(&err)
	return next(ctx, request)
}

func recoverStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
	defer recoverInto(&err)
	return next(service, stream)
}

type grpcCalls struct{ streams bool }

// service has one method, which takes and gives one message in either case.
func (g grpcCalls) service(work func(context.Context)) *grpc.ServiceDesc {
	service := &grpc.ServiceDesc{ServiceName: "test"}
	if g.streams {
		service.Streams = []grpc.StreamDesc{{StreamName: "Work", ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
			work(stream.Context())
			return stream.SendMsg(&empty{})
		}}}
		return service
	}
	unary := func(_ any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		return intercept(ctx, &empty{}, &grpc.UnaryServerInfo{FullMethod: "/test/Work"}, func(ctx context.Context, request any) (any, error) {
			work(ctx)
			return request, nil
		})
	}
	service.Methods = []grpc.MethodDesc{{MethodName: "Work", Handler: unary}}
	return service
}

func (g grpcCalls) start(t *testing.T, work func(context.Context), limits ...*limit) func(context.Context) result {
	opts := []grpc.ServerOption{grpc.ChainUnaryInterceptor(recoverUnary), grpc.ChainStreamInterceptor(recoverStream)}
	for _, l := range limits {
		unary, stream := l.interceptors()
		opts = append(opts, grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(stream))
	}
	server, listener := grpc.NewServer(opts...), bufconn.Listen(1<<16)
	server.RegisterService(g.service(work), nil)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := check.Must(grpc.NewClient("passthrough:pawl.test", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })))
	t.Cleanup(func() { _ = conn.Close() })
	return func(ctx context.Context) result {
		s := status.Convert(conn.Invoke(ctx, "/test/Work", &empty{}, &empty{}))
		switch asksForWait := len(s.Details()) > 0; {
		case s.Code() == codes.OK:
			return served
		case s.Code() == codes.ResourceExhausted && asksForWait:
			return tooMany
		case s.Code() == codes.Unavailable && asksForWait:
			return unavailable
		case s.Code() == codes.Canceled || s.Code() == codes.Aborted:
			return broken
		}
		return result(s.String())
	}
}
