package pawlgrpc_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestLayersChargeAllOrNoneAndNameTheRefuser(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		plan := pawlgrpc.Plan(func(ctx context.Context, _ string) pawl.Policy {
			return map[string]pawl.Policy{"[pro]": pawl.GCRA(pawl.PerHour(9), 9)}[fmt.Sprint(metadata.ValueFromIncomingContext(ctx, "plan"))]
		})
		c := connect(t, check.Must(pawlgrpc.NewLayers(
			pawlgrpc.Layer("address", keyed("2/h")), pawlgrpc.Layer("user", keyed("1/h"), pawlgrpc.KeyByMetadata("user"), plan),
			pawlgrpc.OnRefusal(func(_ context.Context, _ string, o pawlgrpc.Outcome) error {
				return status.Error(codes.ResourceExhausted, o.Layer+" "+o.Key)
			}),
		)))
		var got []string
		for _, plan := range []string{"free", "free", "free", "pro", "pro"} {
			got = append(got, status.Convert(do(c, metadata.AppendToOutgoingContext(t.Context(), "user", "bob", "plan", plan))).Message())
		}
		check.Same(t, "refusals", got, "", "user bob", "user bob", "", "address unknown")
	})
}

type bareStream struct{ grpc.ServerStream }

func (bareStream) Context() context.Context { return context.Background() }

func TestHandlerReadsAndSettlesItsLayers(t *testing.T) {
	s := check.Must(pawlgrpc.NewLayers(pawlgrpc.Layer("tokens", keyed("0/s burst 1000"), pawlgrpc.Cost(func(context.Context, string) int64 { return 400 }))))
	var seen []int64
	handle := func(ctx context.Context) error {
		o, _ := pawlgrpc.OutcomeOf(ctx, "tokens")
		seen = append(seen, o.Remaining)
		check.Is(t, pawlgrpc.Settle(ctx, "tokns", 100), pawl.ErrInvalid, "tokns")
		return pawlgrpc.Settle(ctx, "tokens", 100)
	}
	for range 2 {
		check.Must(s.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, func(ctx context.Context, _ any) (any, error) { return nil, handle(ctx) }))
		check.Is(t, s.Stream(nil, bareStream{}, &grpc.StreamServerInfo{}, func(_ any, s grpc.ServerStream) error { return handle(s.Context()) }), nil)
	}
	check.Same(t, "remaining", seen, 600, 500, 400, 300)
}

func TestDryRunRefusesAndDelaysNobody(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		reported := map[string]bool{}
		dryRun := pawlgrpc.DryRun(func(_ context.Context, _ string, o pawlgrpc.Outcome) { reported[o.Layer] = true })
		for _, s := range []*pawlgrpc.Server{limits("1/h", dryRun, pawlgrpc.PerMessage()), check.Must(pawlgrpc.NewLayers(pawlgrpc.Layer("user", keyed("1/h")), dryRun))} {
			for c, i := connect(t, s), 0; i < 3; i++ {
				check.Equal(t, "outcome", c.outcome(do(c, t.Context())), "OK at 0s")
			}
		}
		check.Equal(t, "reported", fmt.Sprint(reported), "map[default:true user:true]")
	})
}

func TestPushbackPastTheDeadlineFailsAtOnce(t *testing.T) {
	eachKind(t, func(t *testing.T, do call) {
		c := connect(t, limits("1/h"), grpc.WithDefaultServiceConfig(retryPolicy))
		check.Is(t, do(c, t.Context()), nil)
		check.Equal(t, "outcome", c.outcome(do(c, within(t, 500*time.Millisecond))), "ResourceExhausted at 0s")
	})
}

func TestMisplacedOptionsAreErrors(t *testing.T) {
	g := keyed("1/s")
	layer := pawlgrpc.Layer("a", g)
	for cause, opts := range map[string][]pawlgrpc.Option{
		"there are 0":    nil,
		"that name":      {layer, layer},
		"nil":            {pawlgrpc.Layer("a", nil)},
		"takes only":     {pawlgrpc.Layer("a", g, pawlgrpc.PerMessage())},
		"at least 0":     {layer, pawlgrpc.MaxWait(-time.Second)},
		"within a Layer": {layer, pawlgrpc.KeyByMetadata("user")},
	} {
		check.Is(t, check.Error(pawlgrpc.NewLayers(opts...)), pawl.ErrInvalid, cause)
	}
	check.Is(t, check.Error(pawlgrpc.NewServer(g, layer)), pawl.ErrInvalid, "NewLayers")
	check.Is(t, check.Error(pawlgrpc.NewClient(g, pawlgrpc.DryRun(func(context.Context, string, pawlgrpc.Outcome) {}))), pawl.ErrInvalid, "for a server")
}
