package pawlhttp

import (
	"fmt"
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
	gate   pawl.Gate
	// described is the latest policy that the gate had.
	described atomic.Pointer[description]
}

type description struct {
	policy pawl.Policy
	field  string
}

func newFieldWriter(g pawl.Gate, name string, fields Fields) *fieldWriter {
	return &fieldWriter{fields: fields, name: name, quoted: quote(name), gate: g}
}

// write adds to the RateLimit fields, which are lists, so that each of several middlewares has its say.
func (w *fieldWriter) write(h http.Header, d *pawl.Decision) {
	window := seconds(d.ResetAfter)
	if !d.Allowed && !d.Never {
		window = max(seconds(d.RetryAfter), 1)
		h["Retry-After"] = []string{strconv.FormatInt(window, 10)}
	} else if d.Never {
		window = 0
	}
	if d.Limit == math.MaxInt64 || d.Degraded { // A degraded decision does not know where the client stands.
		return
	}
	if w.fields&RateLimit != 0 {
		values := [2]string{w.standing(d.Remaining, window), w.policy()}
		add(h, "Ratelimit", values[0:1:1])
		if values[1] != "" {
			add(h, "Ratelimit-Policy", values[1:])
		}
	}
	if w.fields&XRateLimit != 0 {
		// The three share one string and one array: allocations are most of the middleware's cost.
		var buffer [3 * 20]byte
		limit := strconv.AppendInt(buffer[:0], d.Limit, 10)
		remaining := strconv.AppendInt(limit, d.Remaining, 10)
		all := string(strconv.AppendInt(remaining, window, 10))
		values := [3]string{all[:len(limit)], all[len(limit):len(remaining)], all[len(remaining):]}
		h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[0:1:1], values[1:2:2], values[2:]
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

// policy returns the value of RateLimit-Policy, or nothing.
func (w *fieldWriter) policy() string {
	policy, ok := pawl.PolicyOf(w.gate)
	if !ok {
		return ""
	}
	known := w.described.Load()
	if known == nil || known.policy != policy {
		known = &description{policy, describe(w.name, policy)}
		w.described.Store(known)
	}
	return known.field
}

// describe gives each rule's rate over whole seconds. The first has the name, and the others a number after it.
func describe(name string, p pawl.Policy) string {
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
