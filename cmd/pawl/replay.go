package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cmd/pawl/internal/replay"
	"github.com/pawl/pawl/cmd/pawl/internal/show"
	"github.com/pawl/pawl/rules"
)

type replayOptions struct {
	rules, policy, key, cost, against, page string
	json                                    bool
}

func runReplay(args []string, s streams) error {
	var o replayOptions
	flags := flag.NewFlagSet("pawl replay", flag.ContinueOnError)
	flags.StringVar(&o.rules, "rules", "", "the `file` of rules")
	flags.StringVar(&o.policy, "policy", "", "one `policy` in place of rules, such as \"60/min burst 20\"")
	flags.StringVar(&o.key, "key", "client", "with -policy, the `attributes` of the key, with commas between; empty for one limit on all")
	flags.StringVar(&o.cost, "cost", "", "with -policy, the `attribute` that has the cost")
	flags.StringVar(&o.against, "against", "", "a second `file` of rules, such as those in force, to show who is hit differently")
	flags.StringVar(&o.page, "html", "", "also write the report as a page to this `file`")
	flags.BoolVar(&o.json, "json", false, "print JSON in place of tables")
	paths, err := parseFlags(flags, args, s)
	if err != nil {
		return err
	}
	switch {
	case (o.rules == "") == (o.policy == ""):
		return usageError{errors.New("replay needs either -rules or -policy")}
	case o.rules != "" && (o.key != "client" || o.cost != ""):
		return usageError{errors.New("-key and -cost go with -policy: rules have their own")}
	case len(paths) > 1:
		return usageError{errors.New("replay reads one log: for several, pipe them in, oldest first")}
	case o.page != "" && !strings.HasSuffix(strings.ToLower(o.page), ".html") && !strings.HasSuffix(strings.ToLower(o.page), ".htm"):
		return usageError{fmt.Errorf("-html would write over %q, want a file whose name ends in .html", o.page)}
	}
	sets, err := o.sets()
	if err != nil {
		return err
	}
	report, err := replayLog(append(paths, "-")[0], sets, s)
	if err != nil {
		return err
	}
	return o.write(report, s.out)
}

func (o *replayOptions) sets() (sets []replay.Rules, _ error) {
	if o.policy != "" {
		policy, err := pawl.ParsePolicy(o.policy)
		if err != nil {
			return nil, usageError{fmt.Errorf("-policy: %s", strings.TrimPrefix(err.Error(), "pawl: "))}
		}
		key := strings.FieldsFunc(o.key, func(r rune) bool { return r == ',' })
		sets = append(sets, replay.Rules{Name: policy.String(), Config: rules.Config{Limits: []rules.Limit{{Name: "policy", Key: key, Cost: o.cost, Policy: policy}}}})
	}
	for _, path := range []string{o.rules, o.against} {
		if path == "" {
			continue
		}
		c, err := rules.ReadFile(path)
		if err != nil {
			return nil, err
		}
		sets = append(sets, replay.Rules{Name: path, Config: c})
	}
	return sets, nil
}

func replayLog(path string, sets []replay.Rules, s streams) (*replay.Report, error) {
	name, log := "standard input", s.in
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close() //nolint:errcheck // It was only read.
		name, log = path, file
	}
	if isTerminal(s.err) && !isTerminal(log) {
		bar := newProgress(log, s)
		defer bar.erase()
		log = bar
	}
	report, err := replay.Run(name, log, sets...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return report, nil
}

// write prints the report first, so that it is not lost if the page cannot be saved.
func (o *replayOptions) write(report *replay.Report, out io.Writer) (err error) {
	if o.json {
		err = show.JSON(out, report)
	} else {
		err = show.Text(out, report)
	}
	if err != nil || o.page == "" {
		return err
	}
	var page bytes.Buffer
	if err := show.Page(&page, report); err != nil {
		return err
	}
	return os.WriteFile(o.page, page.Bytes(), 0o666)
}
