package batcher

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

var errNoReply = errors.New("the reply is not the script's")

// run is one run of a script, on keyBatches that differ only in key and body.
type run struct {
	keyBatches []keyBatch
	cmd        once
}

// once is a command that the client must not send again after a lost reply: it may have run.
type once struct{ *redis.SliceCmd }

func (once) NoRetry() bool { return true }

// arrange gives each keyBatch a run, which it shares with its like neighbours if keys may go together.
func arrange(keyBatches []keyBatch, together bool) (runs []*run) {
	for len(keyBatches) > 0 {
		first, n := keyBatches[0], 1
		for together && first.Script.merges && n < len(keyBatches) && keyBatches[n].Script == first.Script && keyBatches[n].Header == first.Header {
			n++
		}
		runs, keyBatches = append(runs, &run{keyBatches: keyBatches[:n]}), keyBatches[n:]
	}
	return runs
}

// execute leaves the outcome of each run in its command. A script that the server has lost has not run, and is sent in full.
func execute(ctx context.Context, client redis.UniversalClient, runs []*run) {
	commands := make([]redis.Cmder, len(runs))
	for i, r := range runs {
		commands[i] = r.prepare(ctx, "evalsha", r.keyBatches[0].Script.hash)
	}
	pipeline(ctx, client, commands)
	commands = nil
	for _, r := range runs {
		if err := r.cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			commands = append(commands, r.prepare(ctx, "eval", r.keyBatches[0].Script.source))
		}
	}
	pipeline(ctx, client, commands)
}

func (r *run) prepare(ctx context.Context, command, script any) once {
	args := append(make([]any, 0, 4+2*len(r.keyBatches)), command, script, len(r.keyBatches))
	for i := range r.keyBatches {
		args = append(args, r.keyBatches[i].Key)
	}
	args = append(args, r.keyBatches[0].Header)
	for i := range r.keyBatches {
		args = append(args, r.keyBatches[i].body)
	}
	r.cmd = once{redis.NewSliceCmd(ctx, args...)}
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
		if command.Err() == nil && command.(once).Val() == nil {
			command.SetErr(errors.Join(errNoReply, err)) // A hook can end a pipeline without a word to its commands.
		}
	}
}

// deliver gives each keyBatch its result, and returns the error of the run as a whole.
func (r *run) deliver() error {
	replies, err := r.cmd.Result()
	if err == nil && len(replies) != len(r.keyBatches) {
		err = errNoReply
	}
	for i := range r.keyBatches {
		p := &r.keyBatches[i]
		p.err = err
		if err != nil {
			continue
		}
		p.reply, _ = replies[i].(string)
		p.err, _ = replies[i].(error)
		if p.err == nil && len(p.reply) != p.calls*p.Script.answerSize {
			p.err = errNoReply
		}
	}
	return err
}
