package pawlgrpc

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/pawl/pawl"
)

const pushbackTrailer = "grpc-retry-pushback-ms"

var errNever = status.Error(codes.ResourceExhausted, "rate limit exceeded: waiting will not help")

func refusal(ctx context.Context, d pawl.Decision) (trailer metadata.MD, err error) {
	if d.Never {
		return metadata.Pairs(pushbackTrailer, "-1"), errNever
	}
	message := "rate limit exceeded"
	if d.Degraded {
		message = "the rate limit could not be checked"
	}
	return pushback(ctx, codes.ResourceExhausted, message, max(d.RetryAfter, 1))
}

// pushback returns a status that asks for a wait, and its trailer.
func pushback(ctx context.Context, code codes.Code, message string, wait time.Duration) (trailer metadata.MD, err error) {
	// Round up: a client may come back late, never early. It reads an int32.
	millis := min((wait-1).Milliseconds()+1, math.MaxInt32)
	if deadline, ok := ctx.Deadline(); ok && wait >= time.Until(deadline) {
		millis = -1 // A client would sleep until its deadline, and never hear why.
	}
	refused, err := status.New(code, message).WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	if err != nil {
		return nil, err
	}
	return metadata.Pairs(pushbackTrailer, strconv.FormatInt(millis, 10)), refused.Err()
}

// retryDelay returns the wait that the status of a call asks for, or 0.
func retryDelay(err error) time.Duration {
	if s := status.Convert(err); s.Code() == codes.ResourceExhausted || s.Code() == codes.Unavailable {
		for _, detail := range s.Details() {
			if info, ok := detail.(*errdetails.RetryInfo); ok {
				return info.GetRetryDelay().AsDuration()
			}
		}
	}
	return 0
}

// failure is the status of a call whose context has ended, or whose gate gave no answer.
func (c *config) failure(ctx context.Context, method string, err error) error {
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.onError(ctx, method, err)
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	return status.Error(codes.Unavailable, "the rate limiter gave no answer")
}

// waitFailure is the status for the result of [pawl.Wait].
func (c *config) waitFailure(ctx context.Context, method string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, pawl.ErrNever):
		return errNever
	case errors.Is(err, pawl.ErrFull):
		return status.Error(codes.ResourceExhausted, "rate limit exceeded: no room to wait")
	case err == context.DeadlineExceeded: //nolint:errorlint // A gate's own timeout is wrapped, and is a failure of the gate.
		return status.Error(codes.DeadlineExceeded, "the rate limit has no permit before the deadline")
	}
	return c.failure(ctx, method, err)
}
