package batcher

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// batch is the calls that share one round trip.
type batch struct {
	// calls grows under the lane's lock, until the batch leaves the queue.
	calls []call
	// done is closed once results or err is set.
	done    chan struct{}
	results []result
	err     error
}

type call struct {
	Target
	ctx  context.Context
	body []byte
}

type result struct {
	reply string
	err   error
}

// keyBatch is the calls for one key that a script is given as one.
type keyBatch struct {
	*Target
	body []byte
	// calls counts those that it carries, and answered those that have had their share of the reply.
	calls, answered int
	result
}

// send makes the round trip. Its error is set only if the server gave no reply at all.
func (b *Batcher) send(ctx context.Context, client redis.UniversalClient, calls []call) ([]result, error) {
	together := len(calls) > 1 && b.keyspace.isWhole(ctx, calls[0].Key)
	results := make([]result, len(calls))
	keyBatches, keyBatchOf := groupByKey(calls, results)
	runs := arrange(keyBatches, together)
	execute(ctx, client, runs)

	var silence error
	answered := false
	for _, r := range runs {
		err := r.deliver()
		if _, refusal := errors.AsType[redis.Error](err); err == nil || refusal {
			answered = true
		} else {
			silence = err
		}
		if err != nil && len(r.keyBatches) > 1 {
			b.keyspace.doubt()
		}
	}
	for i, p := range keyBatchOf {
		if p != nil {
			size := len(p.reply) / p.calls
			results[i] = result{p.reply[p.answered*size:][:size], p.err}
			p.answered++
		}
	}
	if answered {
		return results, nil
	}
	return results, silence
}

// groupByKey gives each call a keyBatch. One that nobody waits for any more gets its result instead.
func groupByKey(calls []call, results []result) (keyBatches []keyBatch, keyBatchOf []*keyBatch) {
	keyBatches, keyBatchOf = make([]keyBatch, 0, len(calls)), make([]*keyBatch, len(calls))
	latest := make(map[string]*keyBatch, len(calls))
	for i := range calls {
		c := &calls[i]
		results[i].err = c.ctx.Err()
		if results[i].err != nil {
			continue
		}
		p := latest[c.Key]
		if p != nil && c.Script.merges && *p.Target == c.Target {
			p.body = append(p.body, c.body...)
		} else {
			keyBatches = append(keyBatches, keyBatch{Target: &c.Target, body: c.body})
			p = &keyBatches[len(keyBatches)-1]
			latest[c.Key] = p
		}
		p.calls++
		keyBatchOf[i] = p
	}
	return keyBatches, keyBatchOf
}
