package pawlhttp_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

const ms = time.Millisecond

func policy(text string) pawl.Policy { return check.Must(pawl.ParsePolicy(text)) }

func keyed(text string) pawl.Gate {
	return pawl.KeyedGate(check.Must(pawl.NewKeyed[string](policy(text))))
}

type gateFunc func(pawl.Request) (pawl.Decision, error)

func (f gateFunc) Decide(_ context.Context, r pawl.Request) (pawl.Decision, error) { return f(r) }

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func limited(g pawl.Gate, opts ...pawlhttp.Option) http.Handler {
	return pawlhttp.Middleware(g, opts...)(noContent)
}

// request comes from the peer, with headers as names and values in turn.
func request(peer string, headers ...string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = peer
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	return r
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func get(h http.Handler, headers ...string) *httptest.ResponseRecorder {
	return serve(h, request("192.0.2.1:1234", headers...))
}

// keyOf returns the key under which the gate is asked about a request.
func keyOf(r *http.Request, opts ...pawlhttp.Option) string {
	key := "the gate was not asked"
	serve(limited(gateFunc(func(r pawl.Request) (pawl.Decision, error) {
		key = r.Key
		return pawl.Decision{}, nil
	}), opts...), r)
	return key
}
