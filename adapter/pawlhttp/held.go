package pawlhttp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"

	"github.com/pawl/pawl/pipeline"
)

// This file wraps the writer of a request that holds a place in flight, or expects "100 Continue". No other is wrapped.

// response is the writer that the handler gets.
type response struct {
	http.ResponseWriter
	ctx    context.Context
	status int
	// hold is nil if the request has no place, and client unless it has one that it can yield.
	hold   *pipeline.Hold
	client *clientWatch
	// written counts the bytes of the body.
	written int
	// fields has those about limits, once an informational response has been sent. ReverseProxy clears the header after each.
	fields http.Header
}

// watch returns nil if a request needs no wrapper. hold may be nil.
func watch(w http.ResponseWriter, r *http.Request, hold *pipeline.Hold) *response {
	if hold == nil && !expectsContinue(r) {
		return nil
	}
	watched := &response{ResponseWriter: w, ctx: r.Context(), hold: hold}
	if hold != nil && hold.CanYield() {
		watched.client = &clientWatch{ctx: r.Context(), hold: hold, credit: clientPatience}
	}
	return watched
}

func expectsContinue(r *http.Request) bool { return r.ContentLength != 0 && r.Header["Expect"] != nil }

func (w *response) clientWatch() *clientWatch {
	if w == nil {
		return nil
	}
	return w.client
}

// end reports how the handler has fared.
func (w *response) end() {
	switch {
	case w.hold == nil:
	case w.status == http.StatusServiceUnavailable || w.status == http.StatusGatewayTimeout || errors.Is(w.ctx.Err(), context.DeadlineExceeded):
		w.hold.Overloaded()
	case w.status == http.StatusTooManyRequests: // The time of a request that a further limit has refused is not that of the work.
	case w.client == nil || !w.client.hasYieldedWriting.Load():
		w.hold.Done()
	}
}

func (w *response) release() {
	if w != nil && w.hold != nil {
		w.hold.Release()
	}
}

func (w *response) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begin(status)
	} else if w.fields == nil {
		w.fields = http.Header{}
		for _, name := range fieldNames {
			w.fields[name] = w.Header()[name]
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

// begin notes the final status, and puts back the fields that have been cleared.
func (w *response) begin(status int) {
	if w.status != 0 {
		return
	}
	w.status = status
	for name, own := range w.fields {
		if h := w.Header(); own != nil && !slices.Contains(h[name], own[0]) {
			h[name] = slices.Concat(own, h[name])
		}
	}
}

// buffered is the bytes that net/http takes without touching the connection.
const buffered = 2048

func (w *response) Write(p []byte) (int, error) {
	w.begin(http.StatusOK)
	w.written += len(p)
	if w.client == nil || w.written <= buffered {
		return w.ResponseWriter.Write(p)
	}
	return w.client.await(true, func() (int, error) { return w.ResponseWriter.Write(p) })
}

// ReadFrom lets the server send a file without copying it. Any other source may itself be the work, and keeps the place while it is read.
func (w *response) ReadFrom(r io.Reader) (n int64, err error) {
	source := r
	if limited, ok := r.(*io.LimitedReader); ok {
		source = limited.R
	}
	if _, isFile := source.(*os.File); w.client != nil && !isFile {
		return io.Copy(struct{ io.Writer }{w}, r)
	}
	w.begin(http.StatusOK)
	_, err = w.client.await(true, func() (_ int, err error) {
		n, err = io.Copy(w.ResponseWriter, r)
		return int(n), err
	})
	return n, err
}

// Unwrap is what http.ResponseController looks for.
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// FlushError is what it calls first.
func (w *response) FlushError() error {
	w.begin(http.StatusOK)
	_, err := w.client.await(true, func() (int, error) { return 0, http.NewResponseController(w.ResponseWriter).Flush() })
	return err
}

type flusher struct{ w *response }

func (f flusher) Flush() { _ = f.w.FlushError() }

type hijacker struct{ w *response }

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(h.w.ResponseWriter).Hijack()
	if err == nil {
		h.w.release()
	}
	return conn, buffer, err
}

// notifier is http.CloseNotifier, which is deprecated, and which gin asserts.
type notifier interface{ CloseNotify() <-chan bool }

// withAbilities returns the writer with those of the optional interfaces that the one within has. Handlers go by them.
// Only the sets that servers and routers have are told apart.
func (w *response) withAbilities() http.ResponseWriter {
	type flushing struct {
		*response
		flusher
	}
	_, flushes := w.ResponseWriter.(http.Flusher)
	notifies, _ := w.ResponseWriter.(notifier)
	pushes, _ := w.ResponseWriter.(http.Pusher)
	f, h := flushing{w, flusher{w}}, hijacker{w}
	switch hijacks := canHijack(w.ResponseWriter); {
	case hijacks && notifies != nil:
		return struct {
			flushing
			hijacker
			notifier
		}{f, h, notifies}
	case hijacks:
		return struct {
			flushing
			hijacker
		}{f, h}
	case pushes != nil && notifies != nil:
		return struct {
			flushing
			http.Pusher
			notifier
		}{f, pushes, notifies}
	case notifies != nil:
		return struct {
			flushing
			notifier
		}{f, notifies}
	case pushes != nil:
		return struct {
			flushing
			http.Pusher
		}{f, pushes}
	case flushes:
		return f
	}
	return w
}

// canHijack looks inside wrappers, as http.ResponseController does. A hijack that went past this one would keep its place.
func canHijack(w http.ResponseWriter) bool {
	for {
		switch t := w.(type) {
		case http.Hijacker:
			return true
		case interface{ Unwrap() http.ResponseWriter }:
			w = t.Unwrap()
		default:
			return false
		}
	}
}
