// Pawl checks a file of rules, shows what they would have done to the requests of a log, and explains or resets a request's limits on Redis.
//
//	pawl check limits.yaml
//	pawl replay -rules limits.yaml access.log
//	pawl explain -rules limits.yaml -redis redis://localhost org=acme path=/v1/chat
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/pawl/pawl/cmd/pawl/internal/show"
)

const usage = `Usage:
  pawl check FILE...                     Validate rules, and warn of likely mistakes.
  pawl replay -rules FILE [LOG]          Show what the rules would have done to a log.
  pawl replay -policy "60/min" [LOG]     The same for one limit on each client.
  pawl explain -rules FILE -redis URL NAME=VALUE...
                                         Show the limits of a request with those attributes, and what is left of each.
  pawl reset -rules FILE -redis URL [-limit NAME]... NAME=VALUE...
                                         Start its keys afresh.

A log is an access log of nginx or Apache, CSV or JSON Lines, plain or gzipped. Without one, or with -, it is standard input.
For the options of a command, give it -h.
`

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
	if len(args) == 0 {
		s.complain(usage)
		return 2
	}
	var err error
	switch args[0] {
	case "check":
		err = runCheck(args[1:], s)
	case "replay":
		err = runReplay(args[1:], s)
	case "explain", "reset":
		err = runOnRedis(args[0], args[1:], s)
	case "help", "-h", "-help", "--help":
		_, err = io.WriteString(s.out, usage)
	default:
		err = usageError{fmt.Errorf("there is no command %q, want check, replay, explain or reset", args[0])}
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	s.complain("pawl: " + show.Plain(err.Error()) + "\n")
	if _, ok := errors.AsType[usageError](err); ok {
		return 2
	}
	return 1
}

func (s streams) complain(text string) { _, _ = io.WriteString(s.err, text) } // There is nowhere else to tell of a failure.

// parseFlags takes flags before and after the other arguments, which it returns.
func parseFlags(flags *flag.FlagSet, args []string, s streams) (others []string, _ error) {
	flags.SetOutput(io.Discard)
	for {
		switch err := flags.Parse(args); {
		case errors.Is(err, flag.ErrHelp):
			flags.SetOutput(s.out)
			flags.Usage()
			return nil, err
		case err != nil:
			return nil, usageError{err}
		case flags.NArg() == 0:
			return others, nil
		}
		others, args = append(others, flags.Arg(0)), flags.Args()[1:]
	}
}
