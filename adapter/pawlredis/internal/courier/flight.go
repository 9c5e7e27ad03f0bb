package courier

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// flight is the calls that share one round trip.
type flight struct {
	// calls grows under the lane's lock, until the flight leaves the queue.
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

// parcel is the calls for one key that a script is given as one.
type parcel struct {
	*Target
	body []byte
	// calls counts those that it carries, and answered those that have had their share of the reply.
	calls, answered int
	result
}

// send makes the round trip. Its error is set only if the server gave no reply at all.
func (c *Courier) send(ctx context.Context, client redis.UniversalClient, calls []call) ([]result, error) {
	together := len(calls) > 1 && c.keyspace.isWhole(ctx, calls[0].Key)
	results := make([]result, len(calls))
	parcels, parcelOf := wrap(calls, results)
	runs := arrange(parcels, together)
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
		if err != nil && len(r.parcels) > 1 {
			c.keyspace.doubt()
		}
	}
	for i, p := range parcelOf {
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

// wrap gives each call a parcel. One that nobody waits for any more gets its result instead.
func wrap(calls []call, results []result) (parcels []parcel, parcelOf []*parcel) {
	parcels, parcelOf = make([]parcel, 0, len(calls)), make([]*parcel, len(calls))
	latest := make(map[string]*parcel, len(calls))
	for i := range calls {
		c := &calls[i]
		if results[i].err = c.ctx.Err(); results[i].err != nil {
			continue
		}
		p := latest[c.Key]
		if p != nil && c.Script.merges && *p.Target == c.Target {
			p.body = append(p.body, c.body...)
		} else {
			parcels = append(parcels, parcel{Target: &c.Target, body: c.body})
			p = &parcels[len(parcels)-1]
			latest[c.Key] = p
		}
		p.calls++
		parcelOf[i] = p
	}
	return parcels, parcelOf
}
