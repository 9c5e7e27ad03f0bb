//go:build unix

package pawlredis

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/quota"
)

const ms = time.Millisecond

var ctx = context.Background()

func init() { logging.Disable() }

func policy(text string) pawl.Policy { return check.Must(pawl.ParsePolicy(text)) }

// open returns a limiter that is patient with a loaded machine, unless an option says otherwise.
func open(t testing.TB, client redis.UniversalClient, name string, p pawl.Policy, opts ...Option) *Limiter {
	l := check.Must(New(client, name, p, append([]Option{Timeout(20 * time.Second)}, opts...)...))
	t.Cleanup(func() { _ = l.Close() }) // Tests that care call it themselves.
	return l
}

func take(g pawl.Gate, key string, cost int64) pawl.Decision {
	return check.Must(g.Decide(ctx, pawl.Request{Key: key, Cost: cost}))
}

func admitted(g pawl.Gate, key string, tries int) (count int) {
	for range tries {
		if take(g, key, 1).Allowed {
			count++
		}
	}
	return count
}

// scriptRuns returns how often the server has been asked to run a script by its hash.
func scriptRuns(s *redistest.Server) int {
	_, stats, _ := strings.Cut(s.Admin.Info(ctx, "commandstats").Val(), "cmdstat_evalsha:calls=")
	count, _, _ := strings.Cut(stats, ",")
	return check.Must(strconv.Atoi("0" + count))
}

// stageEpoch is a midnight far enough ahead that no key expires during a test.
var stageEpoch = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)

// stage is a real server whose scripts read the time from a key, which only the test moves.
type stage struct {
	*redistest.Server
	elapsed atomic.Int64
}

func newStage(t testing.TB) *stage {
	s := &stage{Server: redistest.Start(t)}
	s.rewind()
	return s
}

func (s *stage) rewind() {
	s.Do("flushall")
	s.sleep(-time.Duration(s.elapsed.Load()))
}

func (s *stage) sleep(d time.Duration) {
	s.elapsed.Add(int64(d))
	s.Do("hset", "clock", "seconds", s.now().Unix(), "micros", s.now().Nanosecond()/1000)
}

func (s *stage) since() time.Duration { return time.Duration(s.elapsed.Load()) }

func (s *stage) now() time.Time { return stageEpoch.Add(time.Duration(s.elapsed.Load())) }

func onStage(source string) string {
	return strings.Replace(source, "redis.call('TIME')", "redis.call('HMGET', 'clock', 'seconds', 'micros')", 1)
}

var stagedScripts = newScripts(onStage)

func (s *stage) adopt(n *node) { n.scripts, n.now, n.date = stagedScripts, s.since, s.now }

func (s *stage) limiter(t testing.TB, p pawl.Policy, opts ...Option) *Limiter {
	l := open(t, s.Admin, "test", p, opts...)
	s.adopt(&l.node)
	return l
}

func (s *stage) quota(c quota.Config, opts ...Option) *quota.Quota {
	c.Store = func(c quota.Config) (quota.Ledger, error) {
		l := check.Must(Store(s.Admin, "test", append(opts, Timeout(20*time.Second))...)(c)).(*ledger)
		s.adopt(&l.node)
		return l, nil
	}
	return check.Must(quota.New(c))
}

// expiresIn returns how long a key has to live on the stage's clock, or 0 if it is not there.
func (s *stage) expiresIn(key string) time.Duration {
	// Redis 6 has no PEXPIRETIME. A time to live counts from a millisecond that is known if the clock shows it before and after.
	for {
		p := s.Admin.Pipeline()
		before, ttl, after := p.Time(ctx), p.Do(ctx, "pttl", key), p.Time(ctx)
		check.Must(p.Exec(ctx))
		left, at := check.Must(ttl.Int64()), before.Val().UnixMilli()
		if left == -2 {
			return 0
		}
		if after.Val().UnixMilli() == at {
			return time.UnixMilli(at + left).Sub(s.now())
		}
	}
}

// do runs an op on a key of Redis.
func (l *Limiter) do(redisKey string, o op) pawl.Decision {
	return check.Must(l.run(ctx, redisKey, l.current.Load().policy, o, batcher.Terms{})).Decision
}

// atOnce runs a function on so many goroutines, and waits for them.
func atOnce(goroutines int, run func(i int)) {
	var running sync.WaitGroup
	for i := range goroutines {
		running.Go(func() { run(i) })
	}
	running.Wait()
}

// within asks a gate with a deadline.
func within(d time.Duration, g pawl.Gate, key string) (pawl.Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return g.Decide(ctx, pawl.Request{Key: key})
}

// becomes waits for a value that changes in the background.
func becomes(t *testing.T, what string, get func() int64, want int64) {
	t.Helper()
	check.Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s: got %d, want %d", what, got, want)
		}
		return nil
	})
}

// needsLong skips a test that takes long, or needs a machine that does nothing else. make redis-long runs those.
func needsLong(t *testing.T) {
	if os.Getenv("PAWL_TEST_LONG") == "" {
		t.Skip("make redis-long runs it")
	}
}
