package recipes

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"google.golang.org/grpc/test/bufconn"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/rules"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// bubble runs a subtest on a fake clock.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// pass lets time go by, and all that is then due happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// tables has the gates of some rules, by name.
type tables map[string]*pawl.Keyed[string]

func (all tables) newGate(name string, p pawl.Policy) (pawl.Gate, error) {
	all[name] = check.Must(pawl.NewKeyed[string](p))
	return pawl.KeyedGate(all[name]), nil
}

// used returns the tokens that a key lacks.
func (all tables) used(name, key string) int64 {
	d := all[name].Peek(key)
	return d.Limit - d.Remaining
}

func load(text string) (*rules.Set, tables) {
	all := tables{}
	return check.Must(rules.New(check.Must(rules.Parse([]byte(text))), rules.Options{NewGate: all.newGate})), all
}

// serve runs a server on connections in memory until the test ends, and returns a client of it.
func serve(t *testing.T, h http.Handler) *http.Client {
	listener := bufconn.Listen(1 << 16)
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return clientOf(t, func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
}

func clientOf(t *testing.T, dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Client {
	transport := &http.Transport{DialContext: dial}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// newGet takes the names and values of headers in turn.
func newGet(ctx context.Context, target string, headers ...string) *http.Request {
	r := check.Must(http.NewRequestWithContext(ctx, http.MethodGet, "http://pawl.test"+target, nil))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

type answer struct {
	status int
	header http.Header
	body   string
}

// get reads a whole answer. Its status is 0 if there was none.
func get(ctx context.Context, client *http.Client, target string, headers ...string) answer {
	r, err := client.Do(newGet(ctx, target, headers...))
	if err != nil {
		return answer{}
	}
	defer func() { _ = r.Body.Close() }()
	body, _ := io.ReadAll(r.Body)
	return answer{r.StatusCode, r.Header, string(body)}
}

// begin returns once the first byte of an answer has come. Closing the result hangs up.
func begin(t *testing.T, client *http.Client, target string, headers ...string) io.ReadCloser {
	t.Helper()
	r := check.Must(client.Do(newGet(t.Context(), target, headers...))) //nolint:bodyclose // The cleanup does.
	t.Cleanup(func() { _ = r.Body.Close() })
	check.Equal(t, "the stream's status", r.StatusCode, http.StatusOK)
	check.Must(io.ReadFull(r.Body, make([]byte, 1)))
	return r.Body
}
