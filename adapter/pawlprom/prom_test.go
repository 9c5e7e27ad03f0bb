package pawlprom_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/adapter/pawlprom"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/internal/testkit/check"
)

func table(text string, opts ...pawl.KeyedOption) *pawl.Keyed[string] {
	return check.Must(pawl.NewKeyed[string](check.Must(pawl.ParsePolicy(text)), opts...))
}

func exposed(t *testing.T, cs ...prometheus.Collector) http.Handler {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(cs...)
	if problems := check.Must(testutil.GatherAndLint(registry)); len(problems) > 0 {
		t.Errorf("promlint: %v", problems)
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// scrape parses the text that a server would get, and returns the value of each series.
func scrape(h http.Handler) map[string]float64 {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	parser, values := expfmt.NewTextParser(model.LegacyValidation), map[string]float64{}
	for _, family := range check.Must(parser.TextToMetricFamilies(w.Body)) {
		for _, sample := range check.Must(expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)) {
			values[sample.Metric.String()] = float64(sample.Value)
		}
	}
	return values
}

func has(t *testing.T, values, want map[string]float64) {
	t.Helper()
	for series, value := range want {
		if got, ok := values[series]; !ok || got != value {
			t.Errorf("%s: got %v (present: %v), want %v", series, got, ok, value)
		}
	}
}

func TestScrapeCountsTheLoadOfAServer(t *testing.T) {
	users := table("1/h burst 30")
	gate := pawlprom.Observe("api", pawl.KeyedGate(users))
	metrics := exposed(t, gate, pawlprom.Keys("users", users))
	series := len(scrape(metrics))
	server := httptest.NewServer(pawlhttp.Middleware(gate, pawlhttp.KeyByHeader("User"))(http.NotFoundHandler()))
	defer server.Close()
	var wg sync.WaitGroup
	for user := range 4 {
		wg.Go(func() {
			for range 100 {
				r := check.Must(http.NewRequest(http.MethodGet, server.URL, nil))
				r.Header.Set("User", strconv.Itoa(user))
				response, err := server.Client().Do(r)
				check.Must(0, err)
				check.Is(t, response.Body.Close(), nil)
				check.Equal(t, "policy", response.Header.Get("RateLimit-Policy"), `"default";q=1;w=3600`)
			}
		})
	}
	wg.Wait()
	has(t, scrape(metrics), map[string]float64{
		`pawl_gate_decisions_total{gate="api", outcome="allowed"}`: 120,
		`pawl_gate_decisions_total{gate="api", outcome="refused"}`: 280,
		`pawl_table_keys{table="users"}`:                           4,
	})
	check.Equal(t, "series", len(scrape(metrics)), series)
}

func TestWorkInFlightIsScraped(t *testing.T) {
	l := check.Must(inflight.New(inflight.Config{Limit: 3}))
	var permits [7]inflight.Permit
	for i := range permits {
		permits[i], _ = l.TryAcquire()
	}
	permits[0].Overloaded()
	has(t, scrape(exposed(t, pawlprom.InFlight("db", l))), map[string]float64{
		`pawl_inflight_limit{gate="db"}`: 3, `pawl_inflight_permits{gate="db"}`: 2, `pawl_inflight_waiting_callers{gate="db"}`: 0,
		`pawl_inflight_refused_total{gate="db"}`: 4, `pawl_inflight_overloads_total{gate="db"}`: 1,
	})
}

type limitNames []string

func (names *limitNames) EachCount(f func(limit, outcome string, count int64)) {
	for _, name := range *names {
		f(name, "refused", 3)
	}
}

func TestRulesHaveASeriesForEachLimitOfTheMoment(t *testing.T) {
	names := new(limitNames)
	metrics := exposed(t, pawlprom.Rules("api", names))
	*names = append(*names, `a "b"`)
	has(t, scrape(metrics), map[string]float64{`pawl_rules_decisions_total{limit="a \"b\"", outcome="refused", rules="api"}`: 3})
}

type downGate struct{}

func (downGate) Decide(context.Context, pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Allowed: true}, errors.New("down")
}

func TestEachOutcomeIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, down := pawlprom.Observe("a", pawl.KeyedGate(table("2/s", pawl.MaxKeys(1)))), pawlprom.Observe("b", downGate{})
		for _, r := range []pawl.Request{{Cost: 2}, {MaxWait: time.Second}, {}, {}, {Cost: 3}, {Cost: -1}, {Cost: 9}, {Key: "other"}} {
			check.Must(gate.Decide(t.Context(), r))
		}
		lax := pawlprom.Observe("c", pawl.KeyedGate(table("2/s", pawl.MaxKeys(1), pawl.AdmitWhenFull())))
		for _, key := range []string{"x", "y", "z"} {
			check.Must(lax.Decide(t.Context(), pawl.Request{Key: key}))
		}
		check.Mentions(t, check.Error(down.Decide(t.Context(), pawl.Request{})), "down")
		want := map[string]float64{
			`pawl_gate_admitted_tokens_total{gate="a"}`: 3, `pawl_gate_delay_seconds_total{gate="a"}`: 0.5,
			`pawl_gate_admitted_tokens_total{gate="b"}`: 0, `pawl_gate_decisions_total{gate="b", outcome="error"}`: 1,
			`pawl_gate_decisions_total{gate="c", outcome="untracked"}`: 2,
		}
		for outcome, count := range map[string]float64{"allowed": 1, "delayed": 1, "refused": 2, "never": 3, "full": 1, "error": 0} {
			want[fmt.Sprintf(`pawl_gate_decisions_total{gate="a", outcome=%q}`, outcome)] = count
		}
		has(t, scrape(exposed(t, gate, down, lax)), want)
		_, hasPolicy := down.(interface{ Policy() pawl.Policy })
		check.Equal(t, "a policy that the gate lacks", hasPolicy, false)
	})
}

func TestTasksAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := check.Must(executor.New(executor.Config{OnError: func(*executor.TaskError) {}}))
		q := check.Must(e.NewQueue(executor.QueueConfig{Gate: pawl.KeyedGate(table("1/min")), Capacity: 1}))
		work := func(d time.Duration, err error) executor.Task {
			return func(context.Context) error {
				time.Sleep(d)
				return err
			}
		}
		check.Must(e.Submit(work(3*time.Millisecond, nil)))
		check.Must(e.Submit(work(0, errors.New("no")), executor.Retry(executor.Backoff{Attempts: 3})))
		check.Must(e.After(time.Hour, work(0, nil))).Cancel()
		check.Must(q.Submit(work(time.Minute, nil)))
		time.Sleep(time.Second)
		check.Must(q.Submit(work(0, nil)))
		check.Is(t, check.Error(q.Submit(work(0, nil))), executor.ErrFull)
		metrics := exposed(t, pawlprom.Executor("e", e), pawlprom.Queue("q", q))
		has(t, scrape(metrics), map[string]float64{
			`pawl_executor_accepted_tasks_total{executor="e"}`:                       5,
			`pawl_executor_ended_tasks_total{executor="e", outcome="succeeded"}`:     1,
			`pawl_executor_ended_tasks_total{executor="e", outcome="failed"}`:        1,
			`pawl_executor_ended_tasks_total{executor="e", outcome="cancelled"}`:     1,
			`pawl_executor_retries_total{executor="e"}`:                              2,
			`pawl_executor_run_duration_seconds_bucket{executor="e", le="0.001024"}`: 3,
			`pawl_executor_run_duration_seconds_bucket{executor="e", le="0.004096"}`: 4,
			`pawl_executor_run_duration_seconds_bucket{executor="e", le="+Inf"}`:     4,
			`pawl_executor_run_duration_seconds_sum{executor="e"}`:                   0.003,
			`pawl_queue_accepted_tasks_total{queue="q"}`:                             2,
			`pawl_queue_rejected_tasks_total{queue="q"}`:                             1,
			`pawl_queue_pending_tasks{queue="q"}`:                                    1,
			`pawl_queue_running_tasks{queue="q"}`:                                    1,
			`pawl_queue_lateness_seconds_count{queue="q"}`:                           1,
		})
		check.Must(e.Stop(t.Context()))
		has(t, scrape(metrics), map[string]float64{`pawl_queue_ended_tasks_total{outcome="dropped", queue="q"}`: 1})
	})
}

func TestNamesStayText(t *testing.T) {
	const hostile = "a\"} 1\nup{b=\"\\"
	k := table("1/s")
	values := scrape(exposed(t, pawlprom.Keys(hostile, k), pawlprom.Keys("\xff", k), pawlprom.Keys("\xfe", k)))
	check.Equal(t, "series", len(values), 3)
	has(t, values, map[string]float64{fmt.Sprintf("pawl_table_keys{table=%q}", hostile): 0, `pawl_table_keys{table="\"\\xff\""}`: 0})
}

func TestBadArgumentsFailWhenBuilt(t *testing.T) {
	for words, build := range map[string]func(){
		"gate nil":     func() { pawlprom.Observe("a", nil) },
		"table nil":    func() { pawlprom.Keys[string]("a", nil) },
		"queue nil":    func() { pawlprom.Queue("a", nil) },
		"executor nil": func() { pawlprom.Executor("a", nil) },
		"name empty":   func() { pawlprom.Observe("", downGate{}) },
	} {
		func() {
			defer func() { check.Is(t, recover().(error), pawl.ErrInvalid, strings.Fields(words)...) }()
			build()
		}()
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(pawlprom.Observe("a", downGate{}))
	check.Mentions(t, registry.Register(pawlprom.Observe("a", downGate{})), "duplicate")
}

// degradedGate admits a cost of 1, as a gate does that fails open.
type degradedGate struct{}

func (degradedGate) Decide(_ context.Context, r pawl.Request) (pawl.Decision, error) {
	return pawl.Decision{Allowed: r.Cost == 1, Degraded: r.Key == "down"}, nil
}

func TestDegradedDecisionsAreCountedApart(t *testing.T) {
	gate := pawlprom.Observe("api", degradedGate{})
	for _, r := range []pawl.Request{{Cost: 1}, {Cost: 2}, {Key: "down", Cost: 1}, {Key: "down", Cost: 1}, {Key: "down", Cost: 2}} {
		check.Must(gate.Decide(t.Context(), r))
	}
	has(t, scrape(exposed(t, gate)), map[string]float64{
		`pawl_gate_degraded_total{gate="api", outcome="allowed"}`:  2,
		`pawl_gate_degraded_total{gate="api", outcome="refused"}`:  1,
		`pawl_gate_decisions_total{gate="api", outcome="allowed"}`: 3,
	})
}
