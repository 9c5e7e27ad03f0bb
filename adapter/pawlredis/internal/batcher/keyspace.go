package batcher

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A keyspace that is spread evenly over two servers passes a survey once in 2^63.
	surveyKeys = 64
	surveyLife = 30 * time.Second
	// retryAfter is how soon a survey follows one that failed, or a doubt.
	retryAfter = time.Second

	surveyScript = "for _, key in ipairs(KEYS) do redis.call('SET', key, '', 'PX', '10000') end return 1"
)

// keyspace knows whether one run of a script may serve several keys, which costs the server half as much.
// A plain client does not prove that: a proxy may shard, and send a script to the server of its first key without a word.
// Every other key would then have a second state there.
type keyspace struct {
	// client is nil for a cluster or a ring.
	client *redis.Client

	mu sync.Mutex
	// whole is the result of the last survey, which ended at endedAt. The latest began at begunAt, and the next is due a gap later.
	whole            bool
	begunAt, endedAt time.Time
	gap              time.Duration
	// failures counts the latest surveys that the server answered with an error.
	failures int
	// first is closed when the first survey has ended.
	first     chan struct{}
	firstOver func()
}

func (k *keyspace) init(client redis.UniversalClient) {
	k.client, _ = client.(*redis.Client)
	k.first = make(chan struct{})
	k.firstOver = sync.OnceFunc(func() { close(k.first) })
}

// isWhole gives the result of the last survey if that is recent, and otherwise no.
func (k *keyspace) isWhole(key string) bool {
	whole, endedAt := k.lastResult(key)
	return whole && time.Since(endedAt) < 2*surveyLife
}

// lastResult may begin a survey, with keys that begin like the given one.
func (k *keyspace) lastResult(key string) (whole bool, endedAt time.Time) {
	if k.client == nil {
		return false, endedAt
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.begunAt) > k.gap {
		k.begunAt, k.gap = time.Now(), surveyLife
		go func() {
			defer k.firstOver()
			k.record(k.survey(context.Background(), key))
		}()
	}
	return k.whole, k.endedAt
}

// record takes the outcome of a survey. Silence says nothing about the keys. An error may be a proxy's, for good, or that of a server that is starting.
func (k *keyspace) record(whole bool, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, isReply := errors.AsType[redis.Error](err)
	switch {
	case err == nil:
		k.whole, k.failures = whole, 0
	case isReply:
		k.whole, k.gap, k.failures = false, min(retryAfter<<k.failures, surveyLife), min(k.failures+1, 8)
	default:
		k.gap = retryAfter
		if !k.endedAt.IsZero() {
			return
		}
	}
	k.endedAt = time.Now()
}

// Together reports whether one script can have two keys. On a plain client it goes by the last survey, however old that is.
// It waits for the first, for half of the time that the call has.
func (u *User) Together(ctx context.Context, key, other string) bool {
	k := &u.batcher.keyspace
	if k.client == nil {
		return hashTag(key) == hashTag(other)
	}
	whole, endedAt := k.lastResult(key)
	if !endedAt.IsZero() {
		return whole
	}
	k.mu.Lock()
	patience := u.timeout - time.Since(k.begunAt)
	k.mu.Unlock()
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	select {
	case <-k.first:
	case <-time.After(patience):
	case <-ctx.Done():
	}
	whole, _ = k.lastResult(key)
	return whole
}

// survey has one script write random keys, and looks for them where a plain command does.
func (k *keyspace) survey(ctx context.Context, prefix string) (whole bool, err error) {
	// Under a hash tag, a proxy could put them all on one server.
	prefix = strings.NewReplacer("{", "", "}", "").Replace(firstOf(prefix))
	keys := make([]string, surveyKeys)
	for i := range keys {
		keys[i] = prefix + ":" + rand.Text()
	}
	p := k.client.Pipeline()
	p.Eval(ctx, surveyScript, keys)
	found := p.Del(ctx, keys...)
	_, err = p.Exec(ctx)
	return found.Val() == surveyKeys, err
}

// doubt keeps keys apart until the next survey, after a run on several has failed.
func (k *keyspace) doubt() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.whole, k.gap = false, retryAfter
}
