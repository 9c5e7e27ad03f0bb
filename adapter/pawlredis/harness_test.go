//go:build unix

package pawlredis

import (
	"context"
	"strconv"
	"strings"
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

func (s *stage) now() time.Time { return stageEpoch.Add(time.Duration(s.elapsed.Load())) }

func staged(source string, answerSize int, merges bool) *batcher.Script {
	return batcher.NewScript(strings.Replace(source, "redis.call('TIME')", "redis.call('HMGET', 'clock', 'seconds', 'micros')", 1), answerSize, merges)
}

var stagedLimiter, stagedAccount = staged(limiterLua, limiterAnswer, true), staged(accountLua, accountAnswer, false)

func (s *stage) limiter(t testing.TB, p pawl.Policy, opts ...Option) *Limiter {
	l := open(t, s.Admin, "test", p, opts...)
	l.script, l.now = stagedLimiter, func() time.Duration { return time.Duration(s.elapsed.Load()) }
	return l
}

func (s *stage) quota(c quota.Config) *quota.Quota {
	c.Store = func(c quota.Config) (quota.Ledger, error) {
		l := check.Must(Store(s.Admin, "test", Timeout(20*time.Second))(c)).(*ledger)
		l.accountScript, l.sharedScript = stagedAccount, stagedLimiter
		return l, nil
	}
	return check.Must(quota.New(c))
}

// expiresIn returns how long a key has to live on the stage's clock, or 0 if it is not there.
func (s *stage) expiresIn(key string) time.Duration {
	at := check.Must(s.Do("pexpiretime", key).Int64())
	if at == -2 {
		return 0
	}
	return time.UnixMilli(at).Sub(s.now())
}
