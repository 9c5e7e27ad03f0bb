package pipeline

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/pawl/pawl"
)

// This file brings the spellings of one caller to one key.

// MostReadings is the most values that a request may have for an attribute that its limits use, and the most keys at one limit.
const MostReadings = 16

// Prefixes is how many bits of an address make its key, under each version of IP.
type Prefixes struct{ IPv4, IPv6 int }

// Subscriber returns the prefixes of [pawl.AddressKey].
func Subscriber() Prefixes { return Prefixes{32, 56} }

// Network returns those of a small provider or a site, for a looser limit beside each client's.
func Network() Prefixes { return Prefixes{24, 48} }

// Key returns that of an address in text, with or without a port. Other text is its own key.
func (p Prefixes) Key(client string) string {
	if p.IPv4 >= 32 && strings.IndexByte(client, ':') < 0 {
		return client // An IPv4 address has one spelling.
	}
	if addr := ParseAddress(client); addr.IsValid() {
		return pawl.NetworkKey(addr, p.IPv4, p.IPv6)
	}
	return client
}

// ParseAddress reads an address with or without brackets or a port, which it does not check. Any other text gives the zero Addr.
func ParseAddress(text string) netip.Addr {
	// A failure of the parser allocates, so look first.
	if strings.IndexByte(text, ':') < 0 && (strings.Count(text, ".") != 3 || text[0] > '9' || text[len(text)-1] > '9') {
		return netip.Addr{}
	}
	host := WithoutPort(text)
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed {
		host = strings.TrimSuffix(inner, "]")
	}
	addr, _ := netip.ParseAddr(host)
	if addr.Is4() {
		return addr
	}
	return addr.Unmap().WithZone("")
}

// Canonical returns the one spelling of all the values of an attribute that a server takes for the same.
// It has no space around it. A host is in lower case and has no port, and credentials are as in "Bearer token".
func Canonical(attribute, value string) string {
	value = strings.TrimSpace(value)
	switch attribute {
	case "host", "header.host", "header.:authority":
		return strings.ToLower(strings.Trim(WithoutPort(value), "[]."))
	case "header.authorization", "header.proxy-authorization":
		return canonicalCredentials(value)
	}
	return value
}

// WithoutPort returns a host without the port that may follow it.
func WithoutPort(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 && (strings.IndexByte(host, ':') == colon || strings.HasSuffix(host[:colon], "]")) {
		return host[:colon]
	}
	return host
}

func canonicalCredentials(value string) string {
	space := strings.IndexAny(value, " \t")
	if space < 0 {
		return value
	}
	scheme, secret := "Bearer", strings.TrimSpace(value[space:])
	if value[:space] != scheme {
		scheme = strings.ToUpper(value[:1]) + strings.ToLower(value[1:space])
	}
	if scheme == "Basic" { // Decoders ignore the padding, and the spare bits of the last letter.
		if pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(secret, "=")); err == nil {
			secret = base64.StdEncoding.EncodeToString(pair)
		}
	}
	if value[:space] == scheme && value[space] == ' ' && value[space+1:] == secret {
		return value
	}
	return scheme + " " + secret
}

// ParseCost reads a whole number that is not negative, also as spreadsheets write one. No text is 0.
func ParseCost(text string) (int64, error) {
	digits := cmp.Or(text, "0")
	if point := strings.IndexAny(text, ".,"); point > 0 && strings.Trim(text[point+1:], "0") == "" && len(text)-point != len(".000") {
		digits = text[:point]
	}
	cost, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || cost < 0 {
		return 0, fmt.Errorf("it is %.40q, want a whole number that is not negative, without separators", pawl.RedactKey(text))
	}
	return cost, nil
}

// addressPrefix begins the key of a request that lacks its layer's KeyAttribute.
const addressPrefix = "address:"

// appendKeys appends a layer's key under each reading of a request, once.
func (f *Flow[R]) appendKeys(keys []string, l *layer[R], r *request[R]) ([]string, error) {
	if l.limit.Shared {
		return append(keys, ""), nil
	}
	values := []string{""}
	if l.KeyAttribute != "" {
		r.values = r.AppendReadings(r.values[:0], l.KeyAttribute)
		if len(r.values) > 0 {
			values = r.values
		}
	}
	for _, key := range values {
		if l.KeyAttribute != "" {
			key = Canonical(l.KeyAttribute, key)
		}
		if key == "" || strings.HasPrefix(key, addressPrefix) {
			key = l.prefixes.Key(r.Attribute("client"))
			if key == "" {
				key = pawl.AddressKey(netip.Addr{})
			}
			if l.KeyAttribute != "" {
				key = addressPrefix + key
			}
		}
		if l.KeyBy != nil {
			key = l.KeyBy(r.own, key)
		}
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
		if len(keys) > MostReadings {
			return keys, fmt.Errorf("%w: it has over %d values for %s", ErrMalformed, MostReadings, l.KeyAttribute)
		}
	}
	return keys, nil
}
