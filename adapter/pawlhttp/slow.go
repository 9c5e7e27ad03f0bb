package pawlhttp

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pawl/pawl/pipeline"
)

// A request keeps a place that all share only while its client keeps up. The client has a credit of time, which each wait for it uses up,
// and each byte that it moves restores. Without credit, the place is yielded until the read or the write returns.

const (
	clientPatience = 10 * time.Millisecond
	// timePerByte is that of a megabyte a second.
	timePerByte = time.Microsecond
)

type clientWatch struct {
	ctx  context.Context
	hold *pipeline.Hold
	// hasYieldedWriting is set if the time of the last place is not that of the work.
	hasYieldedWriting atomic.Bool

	mu     sync.Mutex
	credit time.Duration
}

// earn changes the credit, and returns it.
func (c *clientWatch) earn(change time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.credit = min(max(c.credit+change, 0), clientPatience)
	return c.credit
}

// await calls a function that may wait for the client, and returns its result. A nil clientWatch just calls it.
func (c *clientWatch) await(writes bool, move func() (int, error)) (n int, err error) {
	if c == nil {
		return move()
	}
	yielded, began := make(chan struct{}), time.Now()
	timer := time.AfterFunc(c.earn(0), func() {
		defer close(yielded)
		c.hold.Yield()
	})
	n, err = move()
	c.earn(time.Duration(n)*timePerByte - time.Since(began))
	if timer.Stop() {
		return n, err
	}
	<-yielded
	if writes {
		c.hasYieldedWriting.Store(true)
	}
	if failure := c.hold.Resume(c.ctx); failure != nil && (err == nil || err == io.EOF) { //nolint:errorlint // It is never wrapped.
		err = fmt.Errorf("pawlhttp: no place to go on after a wait for the client: %w", failure)
	}
	return n, err
}

// watchBody returns a request whose body is watched. A nil clientWatch returns it as it is.
func (c *clientWatch) watchBody(r *http.Request) *http.Request {
	if c != nil && r.Body != nil && r.Body != http.NoBody {
		r = r.WithContext(r.Context()) // A copy, as a handler must not change its request.
		r.Body = watchedBody{r.Body, c}
	}
	return r
}

type watchedBody struct {
	body   io.ReadCloser
	client *clientWatch
}

func (b watchedBody) Read(p []byte) (int, error) {
	return b.client.await(false, func() (int, error) { return b.body.Read(p) })
}

// Close waits for the client too, as net/http reads the rest of a short body.
func (b watchedBody) Close() error {
	_, err := b.client.await(true, func() (int, error) { return 0, b.body.Close() })
	return err
}
