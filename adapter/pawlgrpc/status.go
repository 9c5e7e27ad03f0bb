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

const tooManyCalls = "too many calls in flight"

// busyRetry is the wait that a refusal for too many calls asks for. Nobody knows when a place will be free.
const busyRetry = 100 * time.Millisecond

// refusal returns the status of one, and gives the outcome the wait that this asks for.
// isServersOwn is set for a limit on the calls in flight of all clients together.
func refusal(ctx context.Context, o *Outcome, isServersOwn bool) (trailer metadata.MD, err error) {
	code, message := codes.ResourceExhausted, "rate limit exceeded"
	switch {
	case o.Never:
		return metadata.Pairs(pushbackTrailer, "-1"), errNever
	case o.InFlight:
		message, o.RetryAfter = tooManyCalls, busyRetry
	case o.Degraded:
		message = "the rate limit could not be checked"
	}
	if isServersOwn {
		code = codes.Unavailable
	}
	return pushback(ctx, code, message, max(o.RetryAfter, 1))
}

// end is what the result of a call tells a limit on calls in flight.
type end uint8

const (
	// The time of a call that has failed in another way than these is not that of the work.
	tellsNothing end = iota
	done
	overloaded
)

func endOf(ctx context.Context, err error) end {
	switch code := status.Code(err); {
	case code == codes.DeadlineExceeded || code == codes.Unavailable:
		return overloaded
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(ctx.Err(), context.DeadlineExceeded):
		return overloaded
	case err == nil || ctx.Err() != nil:
		return done
	}
	return tellsNothing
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
	if err != ctx.Err() && !errors.Is(ctx.Err(), context.Canceled) { //nolint:errorlint // A gate's own timeout is wrapped.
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
