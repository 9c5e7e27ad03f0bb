package pawlhttp

import (
	"net/http"
	"strings"
)

// addressPrefix begins the key of a request that lacks the header of KeyByHeader.
const addressPrefix = "address:"

// keying says whose limit a request counts against. At most one of header and keyBy is set.
type keying struct {
	proxies proxies
	header  string
	keyBy   func(*http.Request, string) string
}

// KeyByHeader keys requests by the value of a header. Clients choose that value, so authenticate it first.
//
// A request without one is keyed by "address:" and its address. So is one whose value begins like that, and could pose as another.
func KeyByHeader(name string) Option {
	return func(c *config) (err error) {
		if c.header != "" || c.keyBy != nil {
			return errTwoKeys
		}
		c.header, err = headerName("KeyByHeader", name)
		return err
	}
}

// KeyBy keys requests by what f returns. It is given the default key, the client's address.
func KeyBy(f func(r *http.Request, address string) string) Option {
	return func(c *config) error {
		if c.header != "" || c.keyBy != nil {
			return errTwoKeys
		}
		c.keyBy = f
		return needs("KeyBy", f == nil)
	}
}

func (k *keying) key(r *http.Request) string {
	switch {
	case k.keyBy != nil:
		return k.keyBy(r, k.proxies.client(r))
	case k.header == "":
		return k.proxies.client(r)
	}
	value := r.Header.Get(k.header)
	if k.header == "Host" { // net/http moves it out of the header.
		value = strings.ToLower(r.Host)
	}
	if value = strings.TrimSpace(value); value != "" && !strings.HasPrefix(value, addressPrefix) {
		return value
	}
	return addressPrefix + k.proxies.client(r)
}
