package pawlgrpc

import (
	"context"
	"net"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/pawl/pawl/pipeline"
)

// call is a request, as the functions of options get it.
type call struct {
	ctx    context.Context
	method string
}

// read is pipeline.Config.Read.
func (c call) read(attribute string, values []string) []string {
	switch attribute {
	case "client":
		return append(values, c.client())
	case "method", "path":
		return append(values, c.method)
	case "host":
		attribute = "header.:authority"
	}
	if key, ok := strings.CutPrefix(attribute, "header."); ok {
		return append(values, metadata.ValueFromIncomingContext(c.ctx, key)...)
	}
	return values
}

// client returns the peer's IP address, or nothing if it has none.
func (c call) client() string {
	p, _ := peer.FromContext(c.ctx)
	if p == nil || p.Addr == nil {
		return ""
	}
	if tcp, ok := p.Addr.(*net.TCPAddr); ok && tcp != nil && tcp.IP != nil { // That saves two allocations.
		return tcp.AddrPort().Addr().Unmap().String()
	}
	if addr := pipeline.ParseAddress(p.Addr.String()); addr.IsValid() {
		return addr.String()
	}
	return ""
}
