package pawlhttp

import (
	"errors"
	"net/http"
	"strings"
)

// addressPrefix begins the key of a request that lacks the header of KeyByHeader.
const addressPrefix = "address:"

// keying says whose limit a request counts against.
type keying struct {
	header string
	keyBy  func(*http.Request, string) string
}

// KeyByHeader keys requests by the value of a header. Clients choose that value, so authenticate it first.
//
// A request without one is keyed by "address:" and its address. So is one whose value begins like that, and could pose as another.
func KeyByHeader(name string) Option {
	return func(c *config) (err error) {
		if c.header != "" {
			return errors.New("there is more than one KeyByHeader")
		}
		c.header, err = headerName("KeyByHeader", name)
		return err
	}
}

// KeyBy keys requests by what f returns. It is given the key that the request would otherwise have.
func KeyBy(f func(r *http.Request, key string) string) Option {
	return func(c *config) error {
		c.keyBy = f
		return needs("KeyBy", f == nil)
	}
}

func (k *keying) key(r *http.Request, p *proxies) string {
	if k.keyBy != nil {
		return k.keyBy(r, k.usualKey(r, p))
	}
	return k.usualKey(r, p)
}

func (k *keying) usualKey(r *http.Request, p *proxies) string {
	if k.header == "" {
		return p.client(r)
	}
	value := r.Header.Get(k.header)
	if k.header == "Host" { // net/http moves it out of the header.
		value = strings.ToLower(r.Host)
	}
	value = strings.TrimSpace(value)
	if value != "" && !strings.HasPrefix(value, addressPrefix) {
		return value
	}
	return addressPrefix + p.client(r)
}
