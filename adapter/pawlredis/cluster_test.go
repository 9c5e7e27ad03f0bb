//go:build unix

package pawlredis

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestClusterFailoverKeepsTheLimitAndSparesOtherMasters(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	master := cluster.Owner(testKey)
	replica := cluster.AddReplica(master)
	spared := 0
	for cluster.Owner(fmt.Sprint("pawl:limit:test:", spared)) == master {
		spared++
	}
	l := open(t, cluster.Client(), "test", policy("0/s burst 5"), Timeout(time.Second))
	take(l, "key", 3)
	check.Eventually(t, func() error {
		if replica.Admin.DBSize(ctx).Val() == 0 {
			return errors.New("the replica lacks the key")
		}
		return nil
	})
	master.Freeze()
	check.Mentions(t, check.Error(l.Peek(ctx, "key")), testKey)
	check.Equal(t, "a key of another master", admitted(l, fmt.Sprint(spared), 9), 5)
	master.Kill()
	recovers(t, l, "key")
	check.Equal(t, "admitted by the replica", admitted(l, "key", 5), 2)
}

func TestRingSparesOtherShards(t *testing.T) {
	dead, alive := redistest.Start(t), redistest.Start(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"dead": dead.Addr, "alive": alive.Addr}, HeartbeatFrequency: time.Hour})
	defer func() { check.Is(t, ring.Close(), nil) }()
	l, failures := open(t, ring, "test", policy("1/h"), Timeout(time.Second)), 0
	dead.Freeze()
	for i := range 40 {
		if ask(l, fmt.Sprint(i)) != nil {
			failures++
		}
	}
	dead.Thaw()
	if stored := int(alive.Admin.DBSize(ctx).Val()); stored < 10 || stored+failures != 40 {
		t.Errorf("%d calls failed, and %d reached the live shard", failures, stored)
	}
}

// keyOn returns a key of the test limiter that is, or is not, on the master of the key "key".
func keyOn(cluster *redistest.Cluster, same bool) string {
	for i := 0; ; i++ {
		if key := strconv.Itoa(i); (cluster.Owner("pawl:limit:test:"+key) == cluster.Owner(testKey)) == same {
			return key
		}
	}
}

func TestDeadMasterTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	spared, dead := keyOn(cluster, false), cluster.Owner(testKey)
	automatic := check.Must(cluster.Client().AutoPipeline())
	defer func() { _ = automatic.Close() }() // It may still be asking the dead master.
	var running []*Limiter
	for _, client := range []redis.UniversalClient{cluster.Client(), automatic, struct{ redis.UniversalClient }{cluster.Client()}} {
		l := open(t, client, "test", policy("1000/s"), Timeout(2*time.Second))
		recovers(t, l, spared)
		running = append(running, l)
	}
	spares := func(l *Limiter) {
		atOnce(40, func(i int) {
			if i%2 == 0 {
				check.Mentions(t, ask(l, "key"), testKey)
			} else {
				check.Is(t, ask(l, spared), nil)
			}
		})
		check.Is(t, ask(l, spared), nil)
	}
	dead.Freeze()
	atOnce(len(running), func(i int) { spares(running[i]) })

	dead.Kill()
	cluster.AwaitFailure(dead)
	starting := open(t, cluster.Client(), "test", policy("1000/s"), Timeout(5*time.Second))
	check.Mentions(t, ask(starting, "key"), testKey)
	spares(starting)
}

func TestMasterIsNotBlamedForAKeyThatHasLeftIt(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	stays := keyOn(cluster, true)
	l := open(t, cluster.Client(), "test", policy("0/s burst 1000"), Timeout(time.Second))
	recovers(t, l, "key")
	cluster.Reshard(testKey, func() {})
	successor := cluster.Owner(testKey)
	successor.Freeze()
	defer successor.Thaw()
	check.Mentions(t, ask(l, "key"), testKey)
	recovers(t, l, stays)
}
