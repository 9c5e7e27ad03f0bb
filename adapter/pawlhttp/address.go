package pawlhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/pawl/pawl/pipeline"
)

// mappedBits begin an IPv4 address that is written as IPv6.
const mappedBits = 96

// proxies are the peers that may speak for a client.
type proxies struct {
	networks []netip.Prefix
	unix     bool
	header   string
}

// TrustProxies believes the forwarded address of a request that comes from one of these peers: an address, a network such as
// "10.0.0.0/8", or "unix" for any peer on a Unix socket. An argument may list several, with commas or spaces between.
//
// The client is the last address in X-Forwarded-For that is not itself trusted. Without this option, the header is ignored.
// A client within a trusted network can choose its key, so name no more than the proxies.
func TrustProxies(peers ...string) Option {
	return option("TrustProxies", func(c *config) error {
		names := strings.FieldsFunc(strings.Join(peers, ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if len(names) == 0 {
			return errors.New("TrustProxies has no proxy")
		}
		for _, name := range names {
			if err := c.proxies.add(name); err != nil {
				return fmt.Errorf("TrustProxies has %q, want an address, a network or \"unix\": %w", name, err)
			}
		}
		return nil
	})
}

// ProxyHeader names the header that the trusted proxies write, in place of X-Forwarded-For: "Forwarded", or one that holds
// addresses, such as "X-Real-IP". Only one is ever read, as a proxy passes the others on as the client wrote them.
func ProxyHeader(name string) Option {
	return option("ProxyHeader", func(c *config) (err error) {
		c.proxies.header, err = headerName("ProxyHeader", name)
		return err
	})
}

func (p *proxies) add(name string) error {
	if strings.EqualFold(name, "unix") {
		p.unix = true
		return nil
	}
	if !strings.Contains(name, "/") {
		addr, err := netip.ParseAddr(name)
		p.networks = append(p.networks, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
		return err
	}
	network, err := netip.ParsePrefix(name)
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	p.networks = append(p.networks, network)
	return err
}

func (p *proxies) any() bool { return p.unix || len(p.networks) > 0 }

func (p *proxies) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p.networks, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// client returns the client's address, or nothing if it has none.
func (p *proxies) client(r *http.Request) string {
	addr, text := parseAddress(r.RemoteAddr)
	if p.trusts(addr) || p.unix && onUnixSocket(r) {
		addr, text = p.forwarded(r.Header, addr, text)
	}
	if text == "" && addr.IsValid() {
		return addr.String()
	}
	return text
}

func onUnixSocket(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}

// forwarded walks back from a trusted peer for as long as each hop is trusted too. All that lies before may be forged.
// A hop that is malformed leaves the request with the proxy that wrote it. The texts are as in parseAddress.
func (p *proxies) forwarded(h http.Header, peer netip.Addr, text string) (netip.Addr, string) {
	for _, line := range slices.Backward(h[cmp.Or(p.header, "X-Forwarded-For")]) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			hop := strings.TrimSpace(line[comma+1:])
			line = line[:max(comma, 0)]
			if hop == "" {
				continue
			}
			switch p.header {
			case "Forwarded":
				hop = forParameter(hop)
			case "Cloudfront-Viewer-Address": // It always has a port, which could pass for the last group of an IPv6 address.
				hop = cmp.Or(withoutPort(hop), hop)
			}
			addr, itsText := parseAddress(hop)
			if !addr.IsValid() {
				return peer, text
			}
			peer, text = addr, itsText
			if !p.trusts(peer) {
				return peer, text
			}
		}
	}
	return peer, text
}

// forParameter returns the node in an element of RFC 7239's Forwarded. It is empty if there is none or several,
// or if a separator lies within quotes: proxies copy the client's Host there.
func forParameter(element string) (node string) {
	for pair := range strings.SplitSeq(element, ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		isFor := strings.EqualFold(name, "for")
		if strings.Count(pair, `"`)%2 != 0 || strings.Contains(pair, `\`) || isFor && node != "" {
			return ""
		}
		if isFor {
			node = strings.Trim(value, `"`)
		}
	}
	return node
}

// parseAddress is pipeline.ParseAddress that also takes a port after an IPv6 address without brackets, as some proxies write it.
// An IPv4 address has one spelling, so that part of the text is returned too, which spares a copy.
func parseAddress(text string) (_ netip.Addr, ipv4 string) {
	host, port, _ := strings.Cut(text, ":")
	if strings.IndexByte(port, ':') < 0 {
		addr, _ := netip.ParseAddr(host)
		if addr.Is4() {
			return addr, host
		}
	}
	addr := pipeline.ParseAddress(text)
	if !addr.IsValid() {
		addr = pipeline.ParseAddress(withoutPort(text))
	}
	return addr, ""
}

// withoutPort returns the address before a last colon and a port, or nothing.
func withoutPort(text string) string {
	colon := strings.LastIndexByte(text, ':')
	host := text[:max(colon, 0)]
	_, notAddress := netip.ParseAddr(host)
	if _, notPort := strconv.ParseUint(text[colon+1:], 10, 16); notAddress != nil || notPort != nil {
		return ""
	}
	return host
}
