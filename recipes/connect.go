package recipes

import (
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
)

// ConnectRefusal refuses with resource_exhausted, in the caller's protocol: Connect, gRPC or gRPC-Web.
// Their clients take a plain 429 for unavailable.
func ConnectRefusal() pawlhttp.Option {
	writer := connect.NewErrorWriter()
	return pawlhttp.OnRefusal(func(w http.ResponseWriter, r *http.Request, _ pawl.Decision) {
		_ = writer.Write(w, r, connect.NewError(connect.CodeResourceExhausted, errors.New("rate limit exceeded")))
	})
}
