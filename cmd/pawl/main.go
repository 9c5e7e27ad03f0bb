// Pawl checks a file of rules, shows what they would have done to the requests of a log, and explains or resets a request's limits on Redis.
//
//	pawl check limits.yaml
//	pawl replay -rules limits.yaml access.log
//	pawl explain -rules limits.yaml -redis redis://localhost org=acme path=/v1/chat
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	_ "time/tzdata" // A bare container has no zones.

	"github.com/urfave/cli/v3"

	"github.com/pawl/pawl/cmd/pawl/internal/show"
)

// streams is those of the process, or of a test.
type streams struct {
	in       io.Reader
	out, err io.Writer
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func main() { os.Exit(run(os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr})) }

// run returns the exit status: 1 for a fault in a file, and 2 for one in the command line.
func run(args []string, s streams) int {
	root := &cli.Command{
		Name: "pawl", Usage: "Check rules, try them on logs, and look at their limits on Redis", Action: refuseCommand,
		Commands: []*cli.Command{
			checkCommand(),
			replayCommand(),
			redisCommand("explain", "Show the limits of a request with those attributes, and what is left of each"),
			redisCommand("reset", "Start the keys of such a request afresh",
				&cli.StringSliceFlag{Name: "limit", Usage: "reset only the limit of this `name`, whether or not it applies"}),
		},
		Reader: s.in, Writer: s.out, ErrWriter: s.err,
		ExitErrHandler: func(context.Context, *cli.Command, error) {}, // The default exits.
	}
	for _, c := range append(root.Commands, root) {
		c.DisableSliceFlagSeparator, c.HideHelpCommand = true, c != root
		c.OnUsageError = func(_ context.Context, _ *cli.Command, err error, _ bool) error { return usageError{err} }
	}
	err := root.Run(context.Background(), append([]string{root.Name}, args...))
	if err == nil {
		return 0
	}
	_, _ = fmt.Fprintln(s.err, "pawl:", show.Plain(err.Error())) // There is nowhere else to tell of a failure.
	if _, ok := errors.AsType[usageError](err); ok {
		return 2
	}
	return 1
}

func refuseCommand(_ context.Context, root *cli.Command) error {
	problem := fmt.Sprintf("there is no command %q", root.Args().First())
	if !root.Args().Present() {
		problem, root.Writer = "the command is missing", root.ErrWriter
		_ = cli.ShowRootCommandHelp(root) // The error below says enough without it.
	}
	return usageError{errors.New(problem + ", want check, replay, explain or reset")}
}
