package batcher

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A keyspace that is spread evenly over two servers passes a survey once in 2^63.
	surveyKeys = 64
	surveyLife = 30 * time.Second

	surveyScript = "for _, key in ipairs(KEYS) do redis.call('SET', key, '', 'PX', '10000') end return 1"
)

// keyspace knows whether one run of a script may serve several keys, which costs the server half as much.
// A plain client does not prove that: a proxy may shard, and send a script to the server of its first key without a word.
// Every other key would then have a second state there.
type keyspace struct {
	// client is nil for a cluster or a ring.
	client *redis.Client

	mu       sync.Mutex
	whole    bool
	surveyed time.Time
}

// isWhole gives the result of the last survey, and no before the first. It may begin one, with keys that begin like the given one.
func (k *keyspace) isWhole(key string) bool {
	if k.client == nil {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.surveyed) > surveyLife {
		k.whole, k.surveyed = k.whole && time.Since(k.surveyed) < 2*surveyLife, time.Now()
		go func() {
			whole := k.survey(context.Background(), key)
			k.mu.Lock()
			defer k.mu.Unlock()
			k.whole = whole
		}()
	}
	return k.whole
}

// survey has one script write random keys, and looks for them where a plain command does.
func (k *keyspace) survey(ctx context.Context, prefix string) bool {
	keys := make([]string, surveyKeys)
	for i := range keys {
		keys[i] = prefix + ":" + rand.Text()
	}
	p := k.client.Pipeline()
	p.Eval(ctx, surveyScript, keys)
	found := p.Del(ctx, keys...)
	_, err := p.Exec(ctx)
	return err == nil && found.Val() == surveyKeys
}

// doubt keeps keys apart until the next survey, after a run on several has failed.
func (k *keyspace) doubt() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.whole = false
}
