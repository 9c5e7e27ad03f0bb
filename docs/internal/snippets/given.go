// Package snippets checks that the manual's Go code compiles, and that its links lead somewhere.
//
// This file has all that a snippet may use without declaring it. The test appends each snippet to it as a function.
package snippets

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hibiken/asynq"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"google.golang.org/grpc"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlasynq"
	"github.com/pawl/pawl/adapter/pawlgrpc"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/adapter/pawlprom"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/adapter/pawlriver"
	"github.com/pawl/pawl/cron"
	"github.com/pawl/pawl/executor"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/quota"
	"github.com/pawl/pawl/rules"
	"github.com/pawl/pawl/timerwheel"
)

//nolint:unused // The snippets use them.
var (
	ctx                                              context.Context
	account, addr, address, host, target, user, plan string
	urls, prompts                                    []string
	estimate, actual                                 int64
	gate, users                                      pawl.Gate
	limiter, requests, tokens                        *pawl.Limiter
	clients, hosts                                   *pawl.Keyed[string]
	e                                                *executor.Executor
	queue                                            *executor.Queue
	task, crawl                                      executor.Task
	fetch                                            func(context.Context, string) ([]byte, error)
	ask                                              func(context.Context, *http.Client, string) (string, error)
	complete                                         func(context.Context, string) (string, int64, error)
	transport                                        http.RoundTripper
	hostOf                                           func(url string) string
	rateOf                                           func(key string) pawl.Policy
	save                                             func(id, key string, tag any, attempts int, due time.Time)
	show                                             func(done int)
	conn                                             struct{ expire func() }
	t                                                *testing.T
	passwordMatches                                  func(account, password string) bool
	cors                                             func(http.Handler) http.Handler
	handler                                          http.Handler
	riverConfig                                      *river.Config
	credentials                                      grpc.DialOption
	client                                           *redis.Client
	set                                              *rules.Set
	config                                           quota.Config
)

var _, _, _, _, _, _, _, _, _ = log.Print, strings.ToLower, time.Now, prometheus.Register, pawlgrpc.Cost, pawlhttp.Cost, pawlprom.Queue, pawlredis.New, timerwheel.NewScheduler

var _, _, _, _, _, _, _ = math.Abs, errors.New, fmt.Errorf, synctest.Test, inflight.New, cron.Parse, slices.Values[[]string]

var _, _, _, _, _ = json.Unmarshal, asynq.NewTask, rivertype.ErrNotFound, pawlasynq.NewServer, pawlriver.Paced
