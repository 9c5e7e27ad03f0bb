package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/pawl/pawl/cmd/pawl/internal/show"
	"github.com/pawl/pawl/rules"
)

func runCheck(args []string, s streams) error {
	flags := flag.NewFlagSet("pawl check", flag.ContinueOnError)
	strict := flags.Bool("strict", false, "fail on a warning too")
	paths, err := parseFlags(flags, args, s)
	if err != nil {
		return err
	}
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
		fmt.Fprintf(&text, "%s: valid, with %s and %s\n", show.Plain(path), counted(len(c.Limits), "limit"), counted(len(warnings), "warning"))
		if attributes := c.Attributes(); attributes != nil {
			fmt.Fprintln(&text, "It uses the attributes", show.Plain(strings.Join(attributes, ", ")))
		}
		if _, err := io.WriteString(s.out, text.String()); err != nil {
			return err
		}
		warned = warned || warnings != nil
	}
	if warned && *strict {
		return errors.New("there are warnings")
	}
	return nil
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
