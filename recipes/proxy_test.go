package recipes

import (
	"compress/gzip"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

// startProxy returns a client of one whose upstream sends a piece each second, compressed if it is asked to.
func startProxy(t *testing.T, pieces ...string) (*http.Client, tables) {
	upstream := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		check.Equal(t, "the encoding", r.Header.Get("Accept-Encoding"), "gzip")
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		for i := 0; i < len(pieces) && r.Context().Err() == nil; i++ {
			_, _ = io.WriteString(packed, pieces[i])
			_ = packed.Flush()
			w.(http.Flusher).Flush()
			time.Sleep(time.Second)
		}
		_ = packed.Close()
	}))
	usual := http.DefaultTransport
	http.DefaultTransport = upstream.Transport
	t.Cleanup(func() { http.DefaultTransport = usual })
	set, gates := load("limits: [{name: tokens, cost: 10, policy: 100/day}, {name: place, in_flight: 1}]")
	return serve(t, pawlhttp.Rules(set)(SettlingProxy(&url.URL{Scheme: "http", Host: "upstream.test"}, "tokens"))), gates
}

func TestProxySettlesAStream(t *testing.T) {
	const words, done = "data: {\"text\": \"word\", \"usage\": null}\n\n", "data: [DONE]\n\n"
	usage := func(count string) string { return `data: {"usage": {"total_tokens": ` + count + "}}\r\n\r\n" }
	for name, c := range map[string]struct {
		pieces []string
		want   int64
	}{
		"above the estimate": {[]string{words, words, words, words, usage("42"), done}, 42},
		"free":               {[]string{words, usage("0")}, 0},
		"a running count":    {[]string{usage("1"), usage("2"), usage("3"), words}, 3},
		"a split count":      {[]string{words, usage("42")[:34], usage("42")[34:]}, 42},
		"a very long line":   {[]string{"data: " + strings.Repeat("x", 2*longestLine) + "\n\n", usage("42")}, 42},
		"no count":           {[]string{words, done}, 10},
	} {
		bubble(t, name+"/read to the end", func(t *testing.T) {
			client, gates := startProxy(t, c.pieces...)
			got := get(t.Context(), client, "/", "Accept-Encoding", "gzip")
			pass(0)
			check.Equal(t, "the answer is whole", got.body == strings.Join(c.pieces, ""), true)
			check.Equal(t, "tokens", gates.used("tokens", ""), c.want)
		})
		bubble(t, name+"/hung up", func(t *testing.T) {
			client, gates := startProxy(t, c.pieces...)
			check.Is(t, begin(t, client, "/").Close(), nil)
			pass(10 * time.Second)
			check.Equal(t, "tokens", gates.used("tokens", ""), c.want)
			check.Equal(t, "the next request", get(t.Context(), client, "/").status, 200)
		})
	}
}
