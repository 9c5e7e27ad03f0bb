package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v3"

	"github.com/pawl/pawl/cmd/pawl/internal/show"
	"github.com/pawl/pawl/rules"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name: "check", Usage: "Validate rules, and warn of likely mistakes", ArgsUsage: "FILE...", Action: runCheck,
		Flags: []cli.Flag{&cli.BoolFlag{Name: "strict", Usage: "fail on a warning too"}},
	}
}

func runCheck(_ context.Context, command *cli.Command) error {
	paths := command.Args().Slice()
	if len(paths) == 0 {
		return usageError{errors.New("check needs a file of rules")}
	}
	warned := false
	for _, path := range paths {
		c, err := rules.ReadFile(path)
		if err != nil {
			return err
		}
		var text strings.Builder
		warnings := c.Warnings()
		for _, warning := range warnings {
			fmt.Fprintln(&text, show.Plain(path+": warning: "+warning))
		}
		fmt.Fprintf(&text, "%s: valid, with %s and %s\n", show.Plain(path),
			english.Plural(len(c.Limits), "limit", ""), english.Plural(len(warnings), "warning", ""))
		if attributes := c.Attributes(); attributes != nil {
			fmt.Fprintln(&text, "It uses the attributes", show.Plain(strings.Join(attributes, ", ")))
		}
		if _, err := io.WriteString(command.Writer, text.String()); err != nil {
			return err
		}
		warned = warned || warnings != nil
	}
	if warned && command.Bool("strict") {
		return errors.New("there are warnings")
	}
	return nil
}
