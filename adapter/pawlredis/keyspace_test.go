//go:build unix

package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

const crowdKeys = 200

// crowd asks for each of many keys ten times, all at once, and returns how many passed and the keys that failed.
func crowd(g pawl.Gate) (passed int64, failed map[string]bool) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	failed = map[string]bool{}
	for i := range crowdKeys {
		wg.Go(func() {
			for try := range 10 {
				key := strconv.Itoa((i + try*7) % crowdKeys)
				d, err := g.Decide(ctx, pawl.Request{Key: key})
				mu.Lock()
				if err != nil {
					failed[key] = true
				} else if d.Allowed {
					passed++
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	return passed, failed
}

// surveyed returns the limiter once it has found that keys can share a run.
func surveyed(t *testing.T, s *redistest.Server, l *Limiter) *Limiter {
	check.Eventually(t, func() error {
		atOnce(crowdKeys, func(i int) { check.Must(l.Peek(ctx, fmt.Sprint("unused", i))) })
		if !strings.Contains(s.Admin.Info(ctx, "commandstats").Val(), "cmdstat_mget") {
			return errors.New("no keys have been read together")
		}
		return nil
	})
	return l
}

func TestKeysOnOneServerShareARunAndFailAlone(t *testing.T) {
	for _, text := range []string{"1/h burst 6", "sliding-window 6/h"} {
		s := redistest.Start(t)
		s.Do("rpush", "pawl:limit:test:7", "a list")
		s.Do("set", "pawl:limit:test:8", "pawl1m\x01")
		s.Do("set", "pawl:limit:test:9", strings.Repeat("x", 62))
		passed, failed := crowd(surveyed(t, s, open(t, s.Admin, "test", policy(text))))
		check.Equal(t, "passed", passed, 6*(crowdKeys-3))
		check.Equal(t, "only the foreign keys failed", len(failed) == 3 && failed["7"] && failed["8"] && failed["9"], true)
		check.Equal(t, "the list", s.Admin.Type(ctx, "pawl:limit:test:7").Val(), "list")
		check.Equal(t, "keys that are left", s.Admin.DBSize(ctx).Val(), crowdKeys)
	}
}

// byFirstKey spreads a plain client over real servers as twemproxy does: a script goes where its first key is, and DEL is split.
type byFirstKey []*redistest.Server

func (byFirstKey) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (byFirstKey) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (servers byFirstKey) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	home := func(key any) *redis.Client {
		return servers[crc32.ChecksumIEEE([]byte(key.(string)))%uint32(len(servers))].Admin
	}
	return func(ctx context.Context, commands []redis.Cmder) error {
		for _, command := range commands {
			deletion, ok := command.(*redis.IntCmd)
			if !ok {
				command.SetErr(home(command.Args()[3]).Process(ctx, command))
				continue
			}
			for _, key := range command.Args()[1:] {
				deletion.SetVal(deletion.Val() + home(key).Del(ctx, key.(string)).Val())
			}
		}
		return nil
	}
}

func TestKeysBehindAShardingProxyHaveOneStateEach(t *testing.T) {
	servers := byFirstKey{redistest.Start(t), redistest.Start(t)}
	client := servers[0].Client(&redis.Options{})
	client.AddHook(servers)
	passed, failed := crowd(open(t, client, "test", policy("1/h burst 6")))
	check.Equal(t, "passed", passed, 6*crowdKeys)
	check.Equal(t, "failed", len(failed), 0)
}

// Some hosted services show one address, and refuse a script whose keys are in different slots.
func TestKeysGoAloneWhereSlotsMustNotMix(t *testing.T) {
	s := redistest.Start(t, "--cluster-enabled", "yes")
	s.AddSlots(0, 16384)
	l := open(t, s.Admin, "test", policy("1/h burst 6"))
	recovers(t, l, "key")
	passed, failed := crowd(l)
	check.Equal(t, "passed", passed, 6*crowdKeys)
	check.Equal(t, "failed", len(failed), 0)
}

// After a failover behind one address, it is READONLY that makes the client dial again.
func TestClientLeavesAMasterThatBecameAReplica(t *testing.T) {
	old, successor := redistest.Start(t), redistest.Start(t)
	var master atomic.Pointer[redistest.Server]
	master.Store(old)
	client := old.Client(&redis.Options{Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, master.Load().Addr)
	}})
	l := open(t, client, "test", policy("1/h burst 1000"), Timeout(time.Second))
	crowd(l)
	old.Do("replicaof", "127.0.0.1", strings.TrimPrefix(successor.Addr, "127.0.0.1:"))
	master.Store(successor)
	check.Eventually(t, func() error {
		if _, failed := crowd(l); len(failed) > 0 {
			return fmt.Errorf("%d keys fail", len(failed))
		}
		return nil
	})
}
