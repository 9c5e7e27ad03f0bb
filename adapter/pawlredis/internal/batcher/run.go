package batcher

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// maxKeys bounds the time for which one run of a script occupies the server.
const maxKeys = 128

var errNoReply = errors.New("the reply is not the script's")

// run is one run of a script, on keyBatches that differ only in key and body.
type run struct {
	keys []*keyBatch
	trip *trip
	cmd  once
	// inFull is set once the server has said that it lacks the script.
	inFull bool
}

// once is a command that the client must not send again after a lost reply: it may have run.
type once struct{ *redis.SliceCmd }

func (once) NoRetry() bool { return true }

// arrange gives each keyBatch a run, which it shares with its like if keys may go together.
func (t *trip) arrange(keys []*keyBatch, together bool) (runs []*run) {
	type kind struct {
		script *Script
		header string
	}
	var open map[kind]*run
	var r *run
	for i, k := range keys {
		if r != nil && together && (k.Script != r.keys[0].Script || k.Header != r.keys[0].Header) {
			if open == nil {
				open = map[kind]*run{}
			}
			open[kind{r.keys[0].Script, r.keys[0].Header}] = r
			r = open[kind{k.Script, k.Header}]
		}
		if r == nil || !together || k.repeats || len(r.keys) == maxKeys {
			r = &run{keys: keys[i : i+1 : i+1], trip: t, inFull: t.isProbe}
			runs = append(runs, r)
		} else {
			r.keys = append(slices.Grow(r.keys, min(len(keys)-i, maxKeys-len(r.keys))), k)
		}
	}
	return runs
}

func (r *run) prepare(ctx context.Context) once {
	command, script := any("evalsha"), r.keys[0].Script.hash
	if r.inFull {
		command, script = "eval", r.keys[0].Script.source
	}
	args := append(make([]any, 0, 4+2*len(r.keys)), command, script, nil)
	for _, k := range r.keys {
		for key := range strings.SplitSeq(k.Key, " ") {
			args = append(args, key)
		}
	}
	args[2] = len(args) - 3
	args = append(args, header{r})
	for i, k := range r.keys {
		if i > 0 && bytes.Equal(k.body, r.keys[i-1].body) {
			args = append(args, "")
		} else {
			args = append(args, k.body)
		}
	}
	r.cmd = once{redis.NewSliceCmd(ctx, args...)}
	r.cmd.SetFirstKeyPos(3)
	return r.cmd
}

// header is a run's argument of that name. The client marshals it once it has a connection, which tells the trip that it is being sent.
type header struct{ run *run }

func (h header) MarshalBinary() ([]byte, error) {
	if !h.run.trip.noteSending() {
		return nil, nil
	}
	return []byte(h.String()), nil
}

func (h header) String() string { return h.run.keys[0].Header }

// exchange sends the runs in one pipeline, and leaves the outcome of each in its command.
func exchange(ctx context.Context, client redis.UniversalClient, runs []*run) {
	commands := make([]redis.Cmder, len(runs))
	for i, r := range runs {
		commands[i] = r.prepare(ctx)
	}
	p := client.Pipeline()
	_ = p.BatchProcess(ctx, commands...) // It only queues them.
	_, err := p.Exec(ctx)
	for _, r := range runs {
		if r.cmd.Err() == nil && r.cmd.Val() == nil {
			r.cmd.SetErr(errors.Join(errNoReply, err)) // A hook can end a pipeline without a word to its commands.
		}
	}
}

// lackingScripts returns the runs that are to be sent again, and marks them to go in full.
func lackingScripts(runs []*run) (again []*run) {
	for _, r := range runs {
		if err := r.cmd.Err(); err != nil && !r.inFull && redis.HasErrorPrefix(err, "NOSCRIPT") {
			r.inFull, again = true, append(again, r)
		}
	}
	return again
}

// notNow are the replies of a server that has run nothing, and may be ready in a moment.
var notNow = []string{"LOADING", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "BUSY ", "READONLY"}

// isNotNow reports whether a call that has failed has surely had no effect, and is worth another try.
func isNotNow(err error) bool {
	return isReply(err) && slices.ContainsFunc(notNow, func(word string) bool {
		// Redis 6 wraps what a script's command has met.
		return redis.HasErrorPrefix(err, word) || strings.Contains(err.Error(), " -"+word)
	})
}

// isReply reports whether an error came from the server.
func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// deliver gives each keyBatch its result, and returns the error of the run as a whole.
func (r *run) deliver() error {
	replies, err := r.cmd.Result()
	if err == nil && len(replies) != len(r.keys) {
		err = errNoReply
	}
	for i, k := range r.keys {
		reply, failure := "", err
		if err == nil {
			reply, _ = replies[i].(string)
			failure, _ = replies[i].(error)
		}
		k.deliver(reply, failure)
	}
	return err
}
