package pawlhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/misuse"
)

// Attributes has f give a request's further attributes to [Rules], such as its user and its plan. They replace the usual ones of the same name.
func Attributes(f func(*http.Request) map[string]string) Option {
	return func(c *config) error {
		c.attributes = f
		return needs("Attributes", f == nil)
	}
}

// Rules is [Layers] for limits that come from a file: give it a Set of the module rules. A request has the attributes
// client, method, path, host, and header.NAME for each header. One that the rules find malformed, as by its cost, gets a 400,
// and so does one whose path hides "." or ".." in escapes.
//
// It takes [Attributes], [TrustProxies], [ProxyHeader], [Skip], [Headers], [DryRun], [OnRefusal] and [OnError].
// It panics on a nil judge or a bad option. For options that come from a configuration, use [NewRules].
func Rules(j pawl.Judge, opts ...Option) func(http.Handler) http.Handler {
	return must(NewRules(j, opts...))
}

// NewRules is [Rules] with an error, which wraps [pawl.ErrInvalid], in place of the panic.
func NewRules(j pawl.Judge, opts ...Option) (func(http.Handler) http.Handler, error) {
	c, err := configure(opts)
	switch {
	case err != nil:
		return nil, err
	case misuse.IsNil(j):
		return nil, fmt.Errorf("%w rules: they are nil", pawl.ErrInvalid)
	case c.layers != nil || c.name != "" || c.header != "" || c.keyBy != nil || c.cost != nil || c.plan != nil || c.priority != nil || c.maxWait != 0:
		return nil, fmt.Errorf("%w option: the rules have the names, keys, costs and plans, and never wait", pawl.ErrInvalid)
	}
	c.name = "rules"
	m := &judged{judge: j}
	m.middleware, err = newMiddleware(c)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}, err
}

type judged struct {
	*middleware
	judge pawl.Judge
	// writers has a *fieldWriter for the name of each limit.
	writers sync.Map
}

// ruled is the context of a request that has been judged, and its attributes.
type ruled struct {
	context.Context
	pawl.Ruling
	request *http.Request
	proxies *proxies
	own     map[string]string
}

type ruledKey struct{}

func (c *ruled) Done() <-chan struct{} { return c.Context.Done() }

func (c *ruled) Value(key any) any {
	if key == (ruledKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (c *ruled) Attribute(name string) string {
	if value, ok := c.own[name]; ok {
		return value
	}
	switch r := c.request; name {
	case "client":
		if addr := c.proxies.address(r); addr.IsValid() {
			return addr.String()
		}
	case "method":
		return r.Method
	case "path":
		return r.URL.Path
	case "host", "header.host":
		return r.Host
	default:
		if header, ok := strings.CutPrefix(name, "header."); ok {
			return r.Header.Get(header)
		}
	}
	return ""
}

func (c *ruled) outcome(layer int) Outcome {
	l := &c.Layers[layer]
	return Outcome{l.Name, l.Key, cmp.Or(l.Cost, 1), l.Decision}
}

func (m *judged) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	c := &ruled{Context: r.Context(), request: r, proxies: &m.proxies}
	if m.skip != nil && m.skip(r) {
		next.ServeHTTP(w, r.WithContext(c))
		return
	}
	if m.attributes != nil {
		c.own = m.attributes(r)
	}
	err := errHiddenDots
	if r.URL.RawPath == "" || dotSegments(r.URL.Path) == dotSegments(r.URL.RawPath) {
		c.Ruling, err = m.judge.Judge(r.Context(), c)
	}
	if c.Ruling.Done != nil {
		held := &heldResponse{ResponseWriter: w, permit: inflight.NewPermit(c.Ruling.Done)}
		defer held.permit.Release()
		w = held
	}
	if errors.Is(err, pawl.ErrInvalid) && m.dryRun == nil {
		http.Error(w, "Bad Request: "+err.Error(), http.StatusBadRequest)
		return
	}
	r = r.WithContext(c)
	var refused Outcome
	if err == nil && !c.Allowed && len(c.Layers) > 0 {
		refused = c.outcome(len(c.Layers) - 1)
		r = withRefusal(r, refused)
	}
	if m.concludes(w, r, next, refused.Key, &c.Decision, err) {
		return
	}
	for i := range c.Layers {
		l := &c.Layers[i]
		m.writer(l.Name).write(r.Context(), w.Header(), &l.Check, &l.Decision, c.Allowed)
	}
	m.answer(w, r, next, &c.Decision)
}

// Routers differ on whether an escape can make a step of a path, so no rule could tell which handler such a request reaches.
var errHiddenDots = fmt.Errorf(`%w path: its escapes hide a "." or a ".."`, pawl.ErrInvalid)

func dotSegments(path string) (count int) {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			count++
		}
	}
	return count
}

func (m *judged) writer(name string) *fieldWriter {
	w, ok := m.writers.Load(name)
	if !ok {
		w, _ = m.writers.LoadOrStore(name, &fieldWriter{fields: m.headers, name: name, quoted: quote(name)})
	}
	return w.(*fieldWriter)
}
