package recipes

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

// Gin makes gin's middleware of pawlhttp's. Handlers settle with c.Request.Context(), and not with c.
func Gin(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		own, admitted := c.Writer, false
		defer func() { c.Writer = own }()
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Writer, c.Request, admitted = ginWriter{own, w}, r, true
			c.Next()
		})).ServeHTTP(own, c.Request)
		if !admitted {
			c.Abort() // Or gin would go on to the handler.
		}
	}
}

// ginWriter writes through the limit's writer, so that a limit in flight sees overloads, slow clients and hijacks.
type ginWriter struct {
	gin.ResponseWriter
	limited http.ResponseWriter
}

func (w ginWriter) WriteHeader(status int)            { w.limited.WriteHeader(status) }
func (w ginWriter) Write(p []byte) (int, error)       { return w.limited.Write(p) }
func (w ginWriter) WriteString(s string) (int, error) { return io.WriteString(w.limited, s) }
func (w ginWriter) Flush()                            { _ = http.NewResponseController(w.limited).Flush() }
func (w ginWriter) Unwrap() http.ResponseWriter       { return w.limited }

func (w ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.limited).Hijack()
}
