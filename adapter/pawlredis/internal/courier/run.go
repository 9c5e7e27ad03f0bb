package courier

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

var errNoReply = errors.New("the reply is not the script's")

// run is one run of a script, on parcels that differ only in key and body.
type run struct {
	parcels []parcel
	cmd     once
}

// once is a command that the client must not send again after a lost reply: it may have run.
type once struct{ *redis.SliceCmd }

func (once) NoRetry() bool { return true }

// arrange gives each parcel a run, which it shares with its like neighbours if keys may go together.
func arrange(parcels []parcel, together bool) (runs []*run) {
	for len(parcels) > 0 {
		first, n := parcels[0], 1
		for together && first.Script.merges && n < len(parcels) && parcels[n].Script == first.Script && parcels[n].Header == first.Header {
			n++
		}
		runs, parcels = append(runs, &run{parcels: parcels[:n]}), parcels[n:]
	}
	return runs
}

// execute leaves the outcome of each run in its command. A script that the server has lost has not run, and is sent in full.
func execute(ctx context.Context, client redis.UniversalClient, runs []*run) {
	commands := make([]redis.Cmder, len(runs))
	for i, r := range runs {
		commands[i] = r.prepare(ctx, "evalsha", r.parcels[0].Script.hash)
	}
	pipeline(ctx, client, commands)
	commands = nil
	for _, r := range runs {
		if err := r.cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			commands = append(commands, r.prepare(ctx, "eval", r.parcels[0].Script.source))
		}
	}
	pipeline(ctx, client, commands)
}

func (r *run) prepare(ctx context.Context, command, script any) once {
	args := append(make([]any, 0, 4+2*len(r.parcels)), command, script, len(r.parcels))
	for i := range r.parcels {
		args = append(args, r.parcels[i].Key)
	}
	args = append(args, r.parcels[0].Header)
	for i := range r.parcels {
		args = append(args, r.parcels[i].body)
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

// deliver gives each parcel its result, and returns the error of the run as a whole.
func (r *run) deliver() error {
	replies, err := r.cmd.Result()
	if err == nil && len(replies) != len(r.parcels) {
		err = errNoReply
	}
	for i := range r.parcels {
		p := &r.parcels[i]
		if p.err = err; err != nil {
			continue
		}
		p.reply, _ = replies[i].(string)
		if p.err, _ = replies[i].(error); p.err == nil && len(p.reply) != p.calls*p.Script.answerSize {
			p.err = errNoReply
		}
	}
	return err
}
