package pawlhttp

import (
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"math/big"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/pipeline"
)

// Fields is a family of response headers that describe a limit.
type Fields uint8

const (
	// RateLimit is RateLimit and RateLimit-Policy, of the IETF's draft 12, with the parameters of drafts 8 to 11 as well.
	RateLimit Fields = 1 << iota
	// XRateLimit is X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset, which is in seconds from now.
	XRateLimit
)

// maxInteger is the greatest in a structured field.
const maxInteger = 999_999_999_999_999

// fieldNames are those of both families, in the form in which a Header has them.
var fieldNames = [...]string{"Ratelimit", "Ratelimit-Policy", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"}

type fieldWriter struct {
	chosen Fields
	// descriptions is a cache, in which each displaces whichever other had its slot.
	descriptions [256]atomic.Pointer[description]
}

// description is what the fields say about one limit under one policy, whatever the request.
type description struct {
	subject
	rules []pawl.Rule
	// quoted is the name as a structured field's string. policies is the value of RateLimit-Policy up to this limit's items.
	quoted, policies string
}

type subject struct {
	// before is the description of the request's previous limit, or nil.
	before *description
	name   string
	policy pawl.Policy
}

var subjectSeed = maphash.MakeSeed()

// summary is what the fields have gathered from the limits of one request, but for the items of RateLimit.
type summary struct {
	// admitted is set if all of them have.
	admitted bool
	last     *description
	// tightest is for X-RateLimit, which has room for one: the limit that has refused, or else the one with the least left.
	tightest standing
}

// write adds a verdict's fields.
func (w *fieldWriter) write(ctx context.Context, h http.Header, v *pipeline.Verdict) {
	var d pawl.Decision
	s, items := summary{admitted: v.Allowed}, make([]byte, 0, 256)
	for i := 0; i < v.Len() && w.chosen != 0; i++ {
		if c := v.Describe(i, &d); c != nil && c.Gate != nil && !c.Limit.Shadow {
			items = w.gather(ctx, &s, items, c, &d, !v.Allowed && c.Limit.Name == v.Refuser && c.Key == v.Key)
		}
	}
	w.send(h, &s, items, &v.Decision)
}

// writeOne is write for a request with one limit.
func (w *fieldWriter) writeOne(ctx context.Context, h http.Header, c *pipeline.Claim, d *pawl.Decision) {
	s := summary{admitted: d.Allowed}
	w.send(h, &s, w.gather(ctx, &s, make([]byte, 0, 64), c, d, !d.Allowed), d)
}

// gather adds one rate to s, and appends its item of RateLimit.
func (w *fieldWriter) gather(ctx context.Context, s *summary, items []byte, c *pipeline.Claim, d *pawl.Decision, isRefuser bool) []byte {
	// A degraded decision does not know where the client stands.
	if d.Limit == math.MaxInt64 || d.Limit == 0 && d.Never && c.Cost < 0 || d.Degraded {
		return items
	}
	own := standing{d.Limit, d.Remaining, window(d), true}
	if isRefuser || s.admitted && own.isTighterThan(s.tightest) {
		s.tightest = own
	}
	if w.chosen&RateLimit == 0 {
		return items
	}
	untilMore := own.reset
	s.last = w.describe(s.last, c)
	if s.admitted && d.Remaining == 0 {
		untilMore = seconds(nextToken(ctx, c, d, s.last.rules))
	}
	return appendStanding(items, s.last.quoted, d.Remaining, untilMore)
}

// send puts what has been gathered into a header. whole is the decision of all limits together.
func (w *fieldWriter) send(h http.Header, s *summary, items []byte, whole *pawl.Decision) {
	if whole.Never {
		delete(h, "Retry-After")
	} else if !s.admitted {
		h["Retry-After"] = []string{strconv.FormatInt(window(whole), 10)}
	}
	if s.last != nil {
		values, text := newValues[[2]string, [48]byte](items)
		values[0], values[1] = text, s.last.policies
		add(h, "Ratelimit", values[0:1:1])
		if values[1] != "" {
			add(h, "Ratelimit-Policy", values[1:2:2])
		}
	}
	if t := &s.tightest; w.chosen&XRateLimit != 0 && t.isKnown && (!s.admitted || t.isTighterThan(standingIn(h))) {
		limit := strconv.AppendInt(items[:0], t.limit, 10)
		remaining := strconv.AppendInt(limit, t.remaining, 10)
		values, text := newValues[[3]string, [16]byte](strconv.AppendInt(remaining, t.reset, 10))
		values[0], values[1], values[2] = text[:len(limit)], text[len(limit):len(remaining)], text[len(remaining):]
		h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[0:1:1], values[1:2:2], values[2:]
	}
}

// newValues returns room for some fields' values, and a copy of their text. Allocations are much of a middleware's cost, so
// the two share one if the text fits into Room, an array of bytes.
func newValues[Values, Room any](text []byte) (*Values, string) {
	size := int(unsafe.Sizeof(*new(Room)))
	if len(text) > size {
		return new(Values), string(text)
	}
	both := new(struct {
		values Values
		room   Room
	})
	room := unsafe.Slice((*byte)(unsafe.Pointer(&both.room)), size)
	return &both.values, unsafe.String(&room[0], copy(room, text))
}

// standing is what X-RateLimit says.
type standing struct {
	limit, remaining, reset int64
	isKnown                 bool
}

func (s standing) isTighterThan(other standing) bool {
	return !other.isKnown || s.remaining < other.remaining || s.remaining == other.remaining && s.reset > other.reset
}

// standingIn returns the one that an outer middleware has written.
func standingIn(h http.Header) standing {
	if len(h["X-Ratelimit-Remaining"]) == 0 {
		return standing{}
	}
	remaining, err := strconv.ParseInt(h.Get("X-Ratelimit-Remaining"), 10, 64)
	reset, _ := strconv.ParseInt(h.Get("X-Ratelimit-Reset"), 10, 64)
	return standing{remaining: remaining, reset: reset, isKnown: err == nil}
}

// window returns the seconds until a limit is full again or, if it refuses, until it admits.
func window(d *pawl.Decision) int64 {
	switch {
	case d.Allowed:
		return seconds(d.ResetAfter)
	case d.Never:
		return 0
	}
	return max(seconds(d.RetryAfter), 1)
}

// nextToken returns how long it is until a limit that a request has just emptied has a token again, or 0 if it never has.
// A client that obeys the fields waits for that long, so the time until the limit is full would stall it.
func nextToken(ctx context.Context, c *pipeline.Claim, d *pawl.Decision, rules []pawl.Rule) time.Duration {
	if len(rules) == 1 && d.ResetAfter > 0 { // The commonest cases need no second question.
		switch rate := rules[0].Rate; rules[0].Kind {
		case pawl.KindGCRA, pawl.KindTokenBucket, pawl.KindLeakyBucket:
			// Round the others' time up, or a rounding error could add a second.
			others := math.Ceil(float64(d.Limit-1) * float64(rate.Per) / float64(rate.Count))
			return max(d.ResetAfter-time.Duration(min(others, float64(d.ResetAfter))), 1)
		case pawl.KindFixedWindow, pawl.KindCalendarWindow:
			return d.ResetAfter
		default:
		}
	}
	switch next, err := pawl.Peek(ctx, c.Gate, c.Key); {
	case err != nil || next.Degraded:
		return d.ResetAfter
	case next.Never:
		return 0
	default:
		return max(next.RetryAfter, 1)
	}
}

func add(h http.Header, key string, values []string) {
	if earlier := h[key]; earlier != nil {
		values = append(earlier, values...)
	}
	h[key] = values
}

// appendStanding appends an item of RateLimit. A window of 0 is left out.
func appendStanding(field []byte, quoted string, remaining, window int64) []byte {
	if len(field) > 0 {
		field = append(field, ", "...)
	}
	field = append(field, quoted...)
	start := len(field)
	field = strconv.AppendInt(append(field, ";a="...), min(max(remaining, 0), maxInteger), 10)
	middle := len(field)
	if window > 0 {
		field = strconv.AppendInt(append(field, ";w="...), window, 10)
	}
	length := len(field) - start
	field = append(field, field[start:]...) // The same again, under the names of the older drafts.
	field[start+length+1] = 'r'
	if window > 0 {
		field[middle+length+1] = 't'
	}
	return field
}

// describe gives a gate that has no policy no item of RateLimit-Policy.
func (w *fieldWriter) describe(before *description, c *pipeline.Claim) *description {
	s := subject{before: before, name: c.Limit.Name}
	s.policy, _ = pawl.PolicyOf(c.Gate)
	slot := &w.descriptions[maphash.Comparable(subjectSeed, s)%uint64(len(w.descriptions))]
	if known := slot.Load(); known != nil && known.subject == s {
		return known
	}
	made := &description{s, s.policy.Rules(), quote(s.name), policyField(s.name, s.policy)}
	if before != nil {
		made.policies = strings.Trim(before.policies+", "+made.policies, ", ")
	}
	slot.Store(made)
	return made
}

// policyField returns the value of RateLimit-Policy: each rule's rate over whole seconds. The first has the name, and the others a number after it.
func policyField(name string, p pawl.Policy) string {
	var items []string
	for i, rule := range p.Rules() {
		if rule.Rate.Per <= 0 {
			continue
		}
		window := seconds(rule.Rate.Per)
		quota := big.NewInt(rule.Rate.Count)
		quota.Mul(quota, big.NewInt(window)).Mul(quota, big.NewInt(int64(time.Second))).Quo(quota, big.NewInt(int64(rule.Rate.Per)))
		if most := big.NewInt(maxInteger); quota.Cmp(most) > 0 {
			quota = most
		}
		own := name
		if i > 0 {
			own += "-" + strconv.Itoa(i+1)
		}
		items = append(items, fmt.Sprintf("%s;q=%v;w=%d", quote(own), quota, window))
	}
	return strings.Join(items, ", ")
}

// quote writes a structured field's string, which holds only printable ASCII.
func quote(text string) string {
	var printable strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' {
			fmt.Fprintf(&printable, "%%%02X", b)
		} else {
			printable.WriteByte(b)
		}
	}
	return strconv.Quote(printable.String())
}

// seconds rounds up: a client may come back late, never early.
func seconds(d time.Duration) int64 { return max(int64(d/time.Second)+int64(min(d%time.Second, 1)), 0) }
