package pawlhttp

import (
	"bytes"
	"io"
	"net/http"
	"time"
)

// Over HTTP/1, net/http sees that a client has left only once the request's body has been read to its end.
// So the middleware reads a small body ahead while its request waits.

const (
	longestReadAhead = 64 << 10
	// readAheadAfter spares a request that waits only for a moment.
	readAheadAfter = 5 * time.Millisecond
)

// hidesHangUp reports whether a request has a body that is worth reading ahead. One that expects 100 Continue has asked not to send it yet.
func hidesHangUp(r *http.Request) bool {
	return r.ProtoMajor == 1 && r.Body != nil && r.ContentLength > 0 && r.ContentLength <= longestReadAhead && r.Header["Expect"] == nil
}

// readAhead is a body that is being read into memory.
type readAhead struct {
	io.ReadCloser
	timer *time.Timer
	// done is closed when data and err have been set.
	done chan struct{}
	data bytes.Buffer
	err  error
}

func startReadAhead(body io.ReadCloser) *readAhead {
	b := &readAhead{ReadCloser: body, done: make(chan struct{})}
	b.timer = time.AfterFunc(readAheadAfter, func() {
		defer close(b.done)
		_, b.err = b.data.ReadFrom(io.LimitReader(body, longestReadAhead+1))
	})
	return b
}

// finish returns the request to go on with, once nothing reads its body any more. Until then the response is not to be touched:
// a read through http.MaxBytesReader can set one of its headers. The error is that of client, which may be nil.
func (b *readAhead) finish(r *http.Request, client *clientWatch) (*http.Request, error) {
	if b.timer.Stop() {
		return r, nil
	}
	_, err := client.await(false, func() (int, error) {
		<-b.done
		return b.data.Len(), nil
	})
	r = r.WithContext(r.Context()) // A copy, as a handler must not change its request.
	r.Body = b
	return r, err
}

func (b *readAhead) Read(p []byte) (int, error) {
	switch {
	case b.data.Len() > 0:
		return b.data.Read(p)
	case b.err != nil:
		return 0, b.err
	}
	return b.ReadCloser.Read(p)
}
