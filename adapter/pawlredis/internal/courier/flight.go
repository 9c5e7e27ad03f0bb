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
	// run belongs to the sender.
	run *run
}

type result struct {
	reply string
	err   error
}

// run is one run of a script, for one call or for several that are merged.
type run struct {
	*Target
	body []byte
	// calls counts those that it carries, and answered those that have had their share of the reply.
	calls, answered int
	cmd             once
}

// send makes the round trip. Its error is set only if the server gave no reply at all.
func send(ctx context.Context, client redis.UniversalClient, calls []call) ([]result, error) {
	results := make([]result, len(calls))
	runs := merge(calls, results)
	execute(ctx, client, runs)

	var silence error
	answered := false
	for i := range results {
		r := calls[i].run
		if r == nil {
			continue
		}
		reply, err := r.cmd.Result()
		if _, refusal := errors.AsType[redis.Error](err); err == nil || refusal {
			answered = true
		} else {
			silence = err
		}
		size := len(reply) / r.calls
		results[i] = result{reply[r.answered*size:][:size], err}
		r.answered++
	}
	if answered {
		return results, nil
	}
	return results, silence
}

// merge gives each call its run. One that nobody waits for any more gets its result instead.
func merge(calls []call, results []result) []run {
	runs := make([]run, 0, len(calls))
	latest := make(map[string]*run, len(calls))
	for i := range calls {
		c := &calls[i]
		if results[i].err = c.ctx.Err(); results[i].err != nil {
			continue
		}
		if c.run = latest[c.Key]; c.run != nil && c.Script.merges && *c.run.Target == c.Target {
			c.run.body = append(c.run.body, c.body...)
		} else {
			runs = append(runs, run{Target: &c.Target, body: c.body})
			c.run = &runs[len(runs)-1]
			latest[c.Key] = c.run
		}
		c.run.calls++
	}
	return runs
}

// execute leaves the outcome of each run in its command. A script that the server has lost has not run, and is sent in full.
func execute(ctx context.Context, client redis.UniversalClient, runs []run) {
	commands := make([]redis.Cmder, len(runs))
	for i := range runs {
		commands[i] = runs[i].prepare(ctx, "evalsha", runs[i].Script.hash)
	}
	pipeline(ctx, client, commands)
	commands = nil
	for i := range runs {
		if err := runs[i].cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			commands = append(commands, runs[i].prepare(ctx, "eval", runs[i].Script.source))
		}
	}
	pipeline(ctx, client, commands)
}

func (r *run) prepare(ctx context.Context, command, script any) once {
	r.cmd = once{redis.NewStringCmd(ctx, command, script, "1", r.Key, r.Header, r.body)}
	r.cmd.SetFirstKeyPos(3)
	return r.cmd
}

func pipeline(ctx context.Context, client redis.UniversalClient, commands []redis.Cmder) {
	if len(commands) == 0 {
		return
	}
	p := client.Pipeline()
	_ = p.BatchProcess(ctx, commands...) // It only queues them.
	_, err := p.Exec(ctx)
	for _, command := range commands {
		if command.Err() == nil && command.(once).Val() == "" {
			command.SetErr(errors.Join(errNoReply, err)) // A hook can end a pipeline without a word to its commands.
		}
	}
}

var errNoReply = errors.New("the script gave no reply")
