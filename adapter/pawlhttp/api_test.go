package pawlhttp_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file simulates the ways in which real APIs limit their clients, and tell them of it.

// meter is one limit of an API: a bucket, or a window.
type meter struct {
	limit    float64
	per      time.Duration
	isWindow bool
	used     float64
	at       time.Time
	// othersShare of the limit goes evenly to another client.
	othersShare float64
}

func (m *meter) advance(now time.Time) {
	since := now.Sub(m.at)
	if m.at.IsZero() {
		since = 0
	}
	if start := now.Truncate(m.per); m.isWindow && m.at.Before(start) {
		m.used, since = 0, min(since, now.Sub(start))
	}
	share := m.limit * since.Seconds() / m.per.Seconds()
	if !m.isWindow {
		m.used -= share
	}
	m.used, m.at = min(max(m.used+m.othersShare*share, 0), m.limit), now
}

func (m *meter) remaining() int64 { return int64(m.limit - m.used) }

// until returns how long it is until so much is left.
func (m *meter) until(left float64) time.Duration {
	if m.isWindow {
		return m.at.Truncate(m.per).Add(m.per).Sub(m.at)
	}
	return time.Duration(max(m.used+left-m.limit, 0) / m.limit * float64(m.per))
}

func (m *meter) reset() time.Duration { return m.until(m.limit) }

func wholeSeconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

func (m *meter) resetTime() time.Time {
	return m.at.Add(m.reset() + time.Second - 1).Truncate(time.Second)
}

// dialect writes the fields of the meter of some name.
type dialect func(set func(field string, value any), name string, m *meter)

func plainDialect(prefix string) dialect {
	return func(set func(string, any), _ string, m *meter) {
		set(prefix+"limit", int64(m.limit))
		set(prefix+"remaining", m.remaining())
		set(prefix+"reset", m.resetTime().Unix())
	}
}

var dialects = map[string]dialect{
	"GitLab": plainDialect("ratelimit-"),
	"Okta":   plainDialect("x-rate-limit-"),
	"GitHub": func(set func(string, any), name string, m *meter) {
		plainDialect("x-ratelimit-")(set, name, m)
		set("x-ratelimit-resource", name)
	},
	"Discord": func(set func(string, any), _ string, m *meter) {
		set("x-ratelimit-limit", int64(m.limit))
		set("x-ratelimit-remaining", m.remaining())
		set("x-ratelimit-reset-after", fmt.Sprintf("%.3f", m.reset().Seconds()+0.0005))
		set("x-ratelimit-bucket", "abcd1234")
	},
	"OpenAI": func(set func(string, any), name string, m *meter) {
		set("x-ratelimit-limit-"+name, int64(m.limit))
		set("x-ratelimit-remaining-"+name, m.remaining())
		set("x-ratelimit-reset-"+name, (m.reset() + ms - 1).Truncate(ms))
	},
	"Anthropic": func(set func(string, any), name string, m *meter) {
		prefix := "anthropic-ratelimit-" + strings.Replace(name, "tokens", "input-tokens", 1)
		set(prefix+"-limit", int64(m.limit))
		set(prefix+"-remaining", m.remaining())
		set(prefix+"-reset", m.resetTime().UTC().Format(time.RFC3339))
	},
	"Shopify": func(set func(string, any), _ string, m *meter) {
		set("x-shopify-shop-api-call-limit", fmt.Sprintf("%d/%d", int64(m.limit)-m.remaining(), int64(m.limit)))
	},
	"Docker": func(set func(string, any), _ string, m *meter) {
		set("ratelimit-limit", fmt.Sprintf("%d;w=%d", int64(m.limit), wholeSeconds(m.per)))
		set("ratelimit-remaining", fmt.Sprintf("%d;w=%d", m.remaining(), wholeSeconds(m.per)))
	},
	"IETF": func(set func(string, any), name string, m *meter) {
		set("ratelimit-policy", fmt.Sprintf("%q;q=%d;w=%d", name, int64(m.limit), wholeSeconds(m.per)))
		set("ratelimit", fmt.Sprintf("%q;r=%d;t=%d", name, m.remaining(), wholeSeconds(m.reset())))
	},
}

// api is an upstream. A request costs 1 at each of its meters, but the number in its Tokens field at the one named tokens.
type api struct {
	dialect dialect
	meters  map[string]*meter
	// draws names the meters of a request, if not all. hidden is one that no field tells of, and that refuses with hiddenStatus.
	draws        func(*http.Request) []string
	hidden       *meter
	hiddenStatus int
	// An admitted request takes from half of latency to twice that.
	latency time.Duration

	mu      sync.Mutex
	random  *rand.Rand
	passed  map[string]int
	tokens  float64
	refused int
}

func newAPI(name string, meters map[string]*meter) *api {
	return &api{dialect: dialects[name], meters: meters, latency: 100 * ms, random: rand.New(rand.NewPCG(2, 7)), passed: map[string]int{}}
}

func (a *api) RoundTrip(r *http.Request) (*http.Response, error) {
	a.mu.Lock()
	way, work := 20*ms+time.Duration(a.random.Int64N(int64(10*ms))), time.Duration((0.5+1.5*a.random.Float64())*float64(a.latency))
	a.mu.Unlock()
	time.Sleep(way)
	response := a.judge(r)
	if response.StatusCode == http.StatusOK {
		time.Sleep(work)
	}
	response.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	time.Sleep(way)
	return response, nil
}

func (a *api) judge(r *http.Request) *http.Response {
	a.mu.Lock()
	defer a.mu.Unlock()
	response, meters := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}, a.meters
	if a.draws != nil {
		meters = map[string]*meter{}
		for _, name := range a.draws(r) {
			meters[name] = a.meters[name]
		}
	}
	tokens, _ := strconv.ParseFloat(r.Header.Get("Tokens"), 64)
	cost := func(name string) float64 {
		if name == "tokens" {
			return tokens
		}
		return 1
	}
	for name, m := range meters {
		m.advance(time.Now())
		if m.used+cost(name) > m.limit {
			response.StatusCode = http.StatusTooManyRequests
			response.Header.Set("Retry-After", fmt.Sprint(wholeSeconds(m.until(cost(name)))))
		}
	}
	if m := a.hidden; m != nil && response.StatusCode == http.StatusOK {
		m.advance(time.Now())
		if m.used+1 > m.limit {
			response.StatusCode = a.hiddenStatus
		} else {
			m.used++
		}
	}
	for name, m := range meters {
		if response.StatusCode == http.StatusOK {
			m.used += cost(name)
			a.passed[name]++
		}
		a.dialect(func(field string, value any) { response.Header.Add(field, fmt.Sprint(value)) }, name, m)
	}
	if response.StatusCode == http.StatusOK {
		a.tokens += tokens
	} else {
		a.refused++
	}
	return response
}
