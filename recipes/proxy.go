package recipes

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/pawl/pawl/adapter/pawlhttp"
)

const (
	longestAnswer = 10 * time.Minute
	longestLine   = 1 << 20
)

// SettlingProxy passes on server-sent events, and settles a limit at the last usage that they report:
//
//	data: {"usage": {"total_tokens": 42}}
//
// It reads an answer to its end even if the client hangs up, who could otherwise leave just before the count.
// An answer without a count stays charged at its estimate.
func SettlingProxy(upstream *url.URL, limit string) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			r.Out.Header.Del("Accept-Encoding") // Or a client could ask for events that cannot be read here.
		},
		ModifyResponse: func(r *http.Response) error {
			if r.StatusCode == http.StatusOK {
				r.Body = &usageBody{ReadCloser: r.Body, ctx: r.Request.Context(), limit: limit}
			}
			return nil
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), longestAnswer)
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})
}

// usageBody looks for the usage in an answer as that is read.
type usageBody struct {
	io.ReadCloser
	ctx   context.Context
	limit string
	// line is the start of one that has not ended.
	line []byte
	// tokens is nil until an event has had a count.
	tokens *int64
}

func (b *usageBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for part := range bytes.Lines(p[:n]) {
		if len(b.line) < longestLine {
			b.line = append(b.line, part...)
		}
		if part[len(part)-1] == '\n' {
			b.endLine()
		}
	}
	return n, err
}

func (b *usageBody) endLine() {
	var event struct {
		Usage struct {
			Tokens *int64 `json:"total_tokens"`
		}
	}
	data, ok := bytes.CutPrefix(b.line, []byte("data:"))
	if ok && json.Unmarshal(data, &event) == nil && event.Usage.Tokens != nil {
		b.tokens = event.Usage.Tokens
	}
	b.line = b.line[:0]
}

// Close settles. ReverseProxy calls it even when it aborts the handler with a panic, as it does if the client has left.
func (b *usageBody) Close() error {
	_, _ = io.Copy(io.Discard, b)
	if b.tokens != nil {
		if err := pawlhttp.Settle(b.ctx, b.limit, *b.tokens); err != nil {
			slog.WarnContext(b.ctx, "the answer's tokens were not settled", "error", err)
		}
	}
	return b.ReadCloser.Close()
}
