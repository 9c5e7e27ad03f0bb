package pawlhttp

import (
	"errors"
	"net/http"
	"net/netip"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/pipeline"
)

type middleware struct {
	config
	limits *pipeline.Flow[*http.Request]
	fields fieldWriter
	// plain is nil unless the middleware is one local rate by address, and has no option that needs a verdict. See servePlain.
	plain *pipeline.Limit
}

type handler struct {
	*middleware
	next http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.serve(w, r) }

// serve reports whether the request has been turned away, here or by a middleware directly inside.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) (turnedAway bool) {
	if _, isNested := h.next.(*handler); h.plain != nil && !isNested && !expectsContinue(r) && r.Context().Err() == nil {
		return h.servePlain(w, r)
	}
	return h.serveByFlow(w, r)
}

// servePlain is a short cut for a request that nobody can settle or refund, and so needs no verdict. It must answer as serveByFlow does.
func (h *handler) servePlain(w http.ResponseWriter, r *http.Request) (turnedAway bool) {
	var c pipeline.Claim
	c.Limit, c.Gate, c.Key = h.plain, h.layer.Gate, pipeline.Subscriber().Key(h.proxies.client(r))
	if c.Key == "" {
		c.Key = pawl.AddressKey(netip.Addr{})
	}
	d, _ := c.Gate.Decide(r.Context(), pawl.Request{Key: c.Key}) // A local limit answers at once, and cannot fail.
	h.fields.writeOne(r.Context(), w.Header(), &c, &d)
	if d.Allowed {
		h.next.ServeHTTP(w, r)
	} else {
		writeRefusal(w, &d)
	}
	return !d.Allowed
}

func (h *handler) serveByFlow(w http.ResponseWriter, r *http.Request) (turnedAway bool) {
	var v pipeline.Verdict
	defer v.Release()
	var body *readAhead
	if h.flow.MaxWait > 0 && h.dryRun == nil && hidesHangUp(r) {
		body = startReadAhead(r.Body)
	}
	inner, err := r, h.limits.Admit(r.Context(), r, &v)
	watched := watch(w, r, v.Hold())
	defer watched.release()
	if body != nil {
		var failure error
		inner, failure = body.finish(r, watched.clientWatch())
		if failure != nil {
			v.Cancel(r.Context())
			err = failure
		}
	}
	switch {
	case h.dryRun != nil && err != nil:
		h.limits.Log(r.Context(), err)
	case h.dryRun != nil && !v.Allowed:
		h.dryRun(h.scoped(inner, &v), v.Key, v.Decision)
	case h.dryRun != nil:
	case err != nil:
		h.fail(w, inner, &v, err)
		return true
	case !v.Allowed:
		h.fields.write(r.Context(), w.Header(), &v)
		h.refuse(w, inner, &v)
		return true
	default:
		h.fields.write(r.Context(), w.Header(), &v)
	}
	if !h.isAnonymous {
		inner = h.scoped(inner, &v)
	}
	turnedAway = h.run(w, inner, r, watched)
	if turnedAway {
		v.Cancel(r.Context())
	}
	return turnedAway
}

// scoped returns a copy of a request whose context has the verdict.
func (h *handler) scoped(r *http.Request, v *pipeline.Verdict) *http.Request {
	ctx, copied := pipeline.ContextAnd[http.Request](r.Context(), h.limits, v)
	*copied = *r.WithContext(ctx)
	return copied
}

// run gives the next handler a request, which is the original or a copy. watched may be nil.
func (h *handler) run(w http.ResponseWriter, r, original *http.Request, watched *response) (turnedAway bool) {
	if watched != nil {
		w, r = watched.withAbilities(), watched.clientWatch().watchBody(r)
	}
	defer passBack(r, original)
	if inner, ok := h.next.(*handler); ok {
		turnedAway = inner.serve(w, r)
	} else {
		h.next.ServeHTTP(w, r)
	}
	if watched != nil && !turnedAway {
		watched.end()
	}
	return turnedAway
}

// passBack gives the original request what routers and form parsers have set in its copy.
// The server removes the temporary files only of the request that it has made, and outer middleware reads the pattern there.
func passBack(copied, original *http.Request) {
	if copied.Pattern != original.Pattern {
		original.Pattern = copied.Pattern
	}
	if copied.MultipartForm != original.MultipartForm || len(copied.Form) != len(original.Form) {
		original.MultipartForm, original.Form, original.PostForm = copied.MultipartForm, copied.Form, copied.PostForm
	}
}

func (h *handler) refuse(w http.ResponseWriter, r *http.Request, v *pipeline.Verdict) {
	_, isServersOwn := h.layer.Places.(*inflight.Limiter)
	switch refusal, _ := v.Refusal(); {
	case h.onRefusal != nil:
		h.onRefusal(w, h.scoped(r, v), v.Decision)
	case isServersOwn:
		http.Error(w, "Service Unavailable: too many requests at once", http.StatusServiceUnavailable)
	case refusal.InFlight:
		http.Error(w, "Too Many Requests at once", http.StatusTooManyRequests)
	default:
		writeRefusal(w, &v.Decision)
	}
}

// writeRefusal gives the default answer of a rate.
func writeRefusal(w http.ResponseWriter, d *pawl.Decision) {
	switch {
	case d.Never:
		http.Error(w, "Too Many Requests: waiting will not help", http.StatusTooManyRequests)
	case d.Degraded:
		http.Error(w, "Too Many Requests: the limit could not be checked", http.StatusTooManyRequests)
	default:
		http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
	}
}

func (h *handler) fail(w http.ResponseWriter, r *http.Request, v *pipeline.Verdict, err error) {
	switch {
	case errors.Is(err, pipeline.ErrMalformed):
		http.Error(w, "Bad Request: "+err.Error(), http.StatusBadRequest)
	case h.onError != nil:
		h.onError(w, h.scoped(r, v), err)
	default:
		h.limits.Log(r.Context(), err)
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Service Unavailable", http.StatusServiceUnavailable)
	}
}
