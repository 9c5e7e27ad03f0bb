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

	"github.com/pawl/pawl"
)

// Fields is a family of response headers that describe a limit.
type Fields uint8

const (
	// RateLimit is RateLimit and RateLimit-Policy, of the IETF's draft 12, with the parameters of drafts 8 to 11 as well.
	RateLimit Fields = 1 << iota
	// XRateLimit is X-RateLimit-Limit, X-RateLimit-Remaining and X-RateLimit-Reset, which is in seconds from now.
	XRateLimit
)

const (
	maxName = 128
	// maxInteger is the greatest in a structured field.
	maxInteger = 999_999_999_999_999
)

type fieldWriter struct {
	fields Fields
	name   string
	// quoted is the name as a structured field's string.
	quoted string
	// latest is the description that was made last. recent has a slot for each policy, as plans take turns.
	latest atomic.Pointer[description]
	recent [32]atomic.Pointer[description]
}

type description struct {
	policy pawl.Policy
	rules  []pawl.Rule
	field  string
}

var policySeed = maphash.MakeSeed()

// write adds to the RateLimit fields, which are lists, so that each of several limits has its say. d is the check's own decision,
// and charged says whether the request has been admitted.
func (w *fieldWriter) write(ctx context.Context, h http.Header, c *pawl.Check, d *pawl.Decision, charged bool) {
	window := seconds(d.ResetAfter)
	if !d.Allowed && !d.Never {
		window = max(seconds(d.RetryAfter), 1)
		h["Retry-After"] = []string{strconv.FormatInt(window, 10)}
	} else if d.Never {
		window = 0
		delete(h, "Retry-After")
	}
	if c.Gate == nil || d.Limit == math.MaxInt64 || d.Limit == 0 && d.Never && c.Cost < 0 || d.Degraded { // A degraded decision does not know where the client stands.
		return
	}
	if w.fields&RateLimit != 0 {
		described, untilMore := w.describe(c.Gate), window
		if charged && d.Remaining == 0 {
			untilMore = seconds(nextToken(ctx, c, d, described.rules))
		}
		values := [2]string{w.standing(d.Remaining, untilMore), described.field}
		add(h, "Ratelimit", values[0:1:1])
		if values[1] != "" {
			add(h, "Ratelimit-Policy", values[1:])
		}
	}
	if w.fields&XRateLimit != 0 && (!d.Allowed || isTightest(h, d.Remaining, window)) {
		// The three share one string and one array: allocations are most of the middleware's cost.
		var buffer [3 * 20]byte
		limit := strconv.AppendInt(buffer[:0], d.Limit, 10)
		remaining := strconv.AppendInt(limit, d.Remaining, 10)
		all := string(strconv.AppendInt(remaining, window, 10))
		values := [3]string{all[:len(limit)], all[len(limit):len(remaining)], all[len(remaining):]}
		h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[0:1:1], values[1:2:2], values[2:]
	}
}

// isTightest reports whether a limit is to replace the one in the X-RateLimit fields, which have room for one.
func isTightest(h http.Header, remaining, reset int64) bool {
	if len(h["X-Ratelimit-Remaining"]) == 0 {
		return true
	}
	least, err := strconv.ParseInt(h.Get("X-Ratelimit-Remaining"), 10, 64)
	longest, _ := strconv.ParseInt(h.Get("X-Ratelimit-Reset"), 10, 64)
	return err != nil || remaining < least || remaining == least && reset > longest
}

// nextToken returns how long it is until a limit that a request has just emptied has a token again, or 0 if it never has.
// A client that obeys the fields waits for that long, so the time until the limit is full would stall it.
func nextToken(ctx context.Context, c *pawl.Check, d *pawl.Decision, rules []pawl.Rule) time.Duration {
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

// standing returns the value of RateLimit. A window of 0 is left out.
func (w *fieldWriter) standing(remaining, window int64) string {
	var buffer [128]byte
	field := append(buffer[:0], w.quoted...)
	for _, names := range [...][2]string{{";a=", ";w="}, {";r=", ";t="}} {
		field = strconv.AppendInt(append(field, names[0]...), min(max(remaining, 0), maxInteger), 10)
		if window > 0 {
			field = strconv.AppendInt(append(field, names[1]...), window, 10)
		}
	}
	return string(field)
}

// describe returns an empty description for a gate that has no policy.
func (w *fieldWriter) describe(g pawl.Gate) *description {
	policy, _ := pawl.PolicyOf(g)
	if known := w.latest.Load(); known != nil && known.policy == policy {
		return known
	}
	slot := &w.recent[maphash.Comparable(policySeed, policy)%uint64(len(w.recent))]
	known := slot.Load()
	if known == nil || known.policy != policy {
		known = &description{policy, policy.Rules(), policyField(w.name, policy)}
		slot.Store(known)
		w.latest.Store(known)
	}
	return known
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
