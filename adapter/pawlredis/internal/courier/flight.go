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

// run is one run of a script, for one call or for several that are merged.
type run struct {
	Target
	body  []byte
	calls []int
	cmd   once
}

// send makes the round trip. Its error is set only if the server gave no reply at all.
func send(ctx context.Context, client redis.UniversalClient, calls []call) ([]result, error) {
	results := make([]result, len(calls))
	runs := merge(calls, results)
	execute(ctx, client, runs, false)
	var unknown []*run
	for _, r := range runs {
		if redis.HasErrorPrefix(r.cmd.Err(), "NOSCRIPT") {
			unknown = append(unknown, r)
		}
	}
	execute(ctx, client, unknown, true)

	var silence error
	answered := false
	for _, r := range runs {
		reply, err := r.cmd.Result()
		if _, refusal := errors.AsType[redis.Error](err); err == nil || refusal {
			answered = true
		} else {
			silence = err
		}
		size := len(reply) / len(r.calls)
		for place, i := range r.calls {
			results[i] = result{reply[place*size:][:size], err}
		}
	}
	if answered {
		return results, nil
	}
	return results, silence
}

// merge leaves out the calls that nobody waits for any more, and gives them their result.
func merge(calls []call, results []result) []*run {
	runs := make([]*run, 0, len(calls))
	byTarget := make(map[Target]*run, len(calls))
	for i, c := range calls {
		if results[i].err = c.ctx.Err(); results[i].err != nil {
			continue
		}
		if r := byTarget[c.Target]; r != nil && c.Script.merges {
			r.body, r.calls = append(r.body, c.body...), append(r.calls, i)
			continue
		}
		r := &run{Target: c.Target, body: c.body, calls: []int{i}}
		byTarget[c.Target], runs = r, append(runs, r)
	}
	return runs
}

// execute leaves the outcome of each run in its command.
func execute(ctx context.Context, client redis.UniversalClient, runs []*run, withSource bool) {
	if len(runs) == 0 {
		return
	}
	pipeline := client.Pipeline()
	for _, r := range runs {
		command, script := "evalsha", r.Script.hash
		if withSource {
			command, script = "eval", r.Script.source
		}
		r.cmd = once{redis.NewStringCmd(ctx, command, script, "1", r.Key, r.Header, r.body)}
		r.cmd.SetFirstKeyPos(3)
		_ = pipeline.Process(ctx, r.cmd) // It only queues the command.
	}
	_, err := pipeline.Exec(ctx)
	for _, r := range runs {
		if r.cmd.Err() == nil && r.cmd.Val() == "" {
			r.cmd.SetErr(errors.Join(errNoReply, err)) // A hook can end a pipeline without a word to its commands.
		}
	}
}

var errNoReply = errors.New("the script gave no reply")
