package pawlgrpc_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/internal/testkit/check"
)

// judge goes by the metadata "verdict", and notes what it is asked and told.
type judge struct{ log []string }

func (j *judge) Judge(_ context.Context, r pawl.Attributes) (pawl.Ruling, error) {
	j.log = append(j.log, fmt.Sprintln(r.Attribute("path"), r.Attribute("host"), r.Attribute("plan")))
	switch r.Attribute("header.verdict") {
	case "malformed":
		return pawl.Ruling{}, pawl.ErrInvalid
	case "refuse":
		return pawl.Ruling{Decision: pawl.Decision{RetryAfter: time.Second}, Layers: []pawl.RuledLayer{{Name: "other"}, {Name: "refuser"}}}, nil
	}
	return pawl.Ruling{
		Decision: pawl.Decision{Allowed: true}, Layers: []pawl.RuledLayer{{Name: "user", Check: pawl.Check{Key: "ann"}}},
		Done: func() { j.log = append(j.log, "done") },
		Settle: func(_ context.Context, name string, actual int64) error {
			j.log = append(j.log, fmt.Sprint(name, actual))
			return nil
		},
	}, nil
}

func TestRulesJudgeEachCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := new(judge)
		s := check.Must(pawlgrpc.NewRules(j,
			pawlgrpc.Attributes(func(context.Context, string) map[string]string { return map[string]string{"plan": "pro"} }),
			pawlgrpc.OnRefusal(func(_ context.Context, _ string, o pawlgrpc.Outcome) error {
				check.Equal(t, "the layer", o.Layer, "refuser")
				return nil
			})))
		c := connect(t, s)
		for verdict, want := range map[string]string{"malformed": "InvalidArgument at 0s", "refuse": "ResourceExhausted at 0s", "admit": "OK at 0s"} {
			ctx := metadata.AppendToOutgoingContext(t.Context(), "verdict", verdict)
			check.Equal(t, "unary", c.outcome(c.unary(ctx)), want)
			check.Equal(t, "a stream", c.outcome(c.stream(ctx, 1)), want)
		}
		synctest.Wait()
		check.Equal(t, "the attributes", j.log[0], "/grpc.testing.TestService/EmptyCall bufconn pro\n")
		check.Equal(t, "six calls, of which two have ended", len(j.log), 8)
		j.log = nil
		check.Must(s.Unary(t.Context(), nil, &grpc.UnaryServerInfo{}, func(ctx context.Context, _ any) (any, error) {
			o, _ := pawlgrpc.OutcomeOf(ctx, "user")
			return nil, pawlgrpc.Settle(ctx, o.Key, 7)
		}))
		check.Same(t, "the handler's", j.log[1:], "ann7", "done")
	})
}
