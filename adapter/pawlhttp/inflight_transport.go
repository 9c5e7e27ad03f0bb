package pawlhttp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/misuse"
	"github.com/pawl/pawl/internal/tick"
)

// NewInFlightTransport returns a transport that waits for a place of g, as [inflight.Limiter.Acquire] does, and then sends the request
// through base, or [http.DefaultTransport] if that is nil. The key is as in [NewTransport]. Its one option is [Classify], whose cost it ignores.
//
// The place is free when the response's body has been read or closed. A 429, 503, 504 or 529, or a timeout, is reported as an overload.
// For a rate and pauses as well, make it the base of [NewTransport].
func NewInFlightTransport(base http.RoundTripper, g inflight.Gate, opts ...TransportOption) (http.RoundTripper, error) {
	t, err := newTransport(base, opts)
	switch {
	case err != nil:
		return nil, err
	case misuse.IsNil(g):
		return nil, errNilGate
	case t.upstreams.maxPause != defaultMaxPause || t.pauseOn != nil || t.upstreams.learns:
		return nil, fmt.Errorf("%w option: NewInFlightTransport takes only Classify", pawl.ErrInvalid)
	}
	return &inFlightTransport{t, g}, nil
}

type inFlightTransport struct {
	*transport
	gate inflight.Gate
}

func (t *inFlightTransport) RoundTrip(r *http.Request) (response *http.Response, err error) {
	if r.URL == nil {
		return t.base.RoundTrip(r)
	}
	body := new(heldBody)
	body.permit, err = t.gate.Admit(r.Context(), inflight.Request{Key: t.request(r).Key, MaxWait: tick.Never})
	if err != nil {
		return notSent(r, err)
	}
	defer func() {
		if body.ReadCloser == nil {
			body.permit.Release()
		}
	}()
	response, err = t.base.RoundTrip(r)
	switch {
	case err != nil:
		body.fail(r.Context(), err)
	case response == nil || response.StatusCode == http.StatusSwitchingProtocols:
	case asksToSlowDown(response.StatusCode) || response.StatusCode == http.StatusGatewayTimeout:
		body.permit.Overloaded()
	case response.Body == nil || response.Body == http.NoBody:
		body.permit.Done()
	default:
		body.ReadCloser, body.ctx, response.Body = response.Body, r.Context(), body
		// The connection ends with the context, so a body that is never closed need not keep its place after that.
		body.stop = context.AfterFunc(r.Context(), func() { body.fail(body.ctx, nil) })
	}
	return response, err
}

// heldBody is the body of a response that has a place.
type heldBody struct {
	io.ReadCloser
	permit inflight.Permit
	ctx    context.Context
	stop   func() bool
}

func (b *heldBody) fail(ctx context.Context, err error) {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		b.permit.Overloaded()
	}
	b.permit.Release()
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.permit.Done()
	} else if err != nil {
		b.fail(b.ctx, err)
	}
	return n, err
}

func (b *heldBody) Close() error {
	b.stop()
	defer b.permit.Done()
	return b.ReadCloser.Close()
}
