package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/cmd/pawl/internal/replay"
	"github.com/pawl/pawl/cmd/pawl/internal/show"
	"github.com/pawl/pawl/rules"
)

func replayCommand() *cli.Command {
	return &cli.Command{
		Name: "replay", Usage: "Show what rules, or one policy, would have done to the requests of some logs", ArgsUsage: "[LOG...]", Action: runReplay,
		Description: "The logs may be in any order, plain or gzipped. Without one, or with -, it reads standard input.\n" +
			"It knows those of nginx, Apache, Caddy, Traefik, Envoy, HAProxy, ALB, Cloudflare, CloudFront and IIS, and CSV and JSON Lines.",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "rules", Usage: "the `file` of rules"},
			&cli.StringFlag{Name: "policy", Usage: "one `policy` in place of rules, such as \"60/min burst 20\""},
			&cli.StringFlag{Name: "key", Value: "client", Usage: "with -policy, the `attributes` of the key, with commas between; empty for one limit on all"},
			&cli.StringFlag{Name: "cost", Usage: "with -policy, the `attribute` that has the cost"},
			&cli.StringSliceFlag{Name: "settle", Usage: "the `attribute` that has the true cost, or NAME=ATTRIBUTE for the limits of that name or cost"},
			&cli.StringFlag{Name: "against", Usage: "a second `file` of rules, such as those in force, to show who is hit differently"},
			&cli.StringSliceFlag{Name: "field", Usage: "`ATTRIBUTE=FIELD` names the log's field for an attribute, or for time"},
			&cli.StringFlag{Name: "log-format", Usage: "the `format` of the lines, as nginx's log_format has it"},
			&cli.StringFlag{Name: "html", Usage: "also write the report as a page to this `file`"},
			&cli.BoolFlag{Name: "json", Usage: "print JSON in place of tables"},
		},
	}
}

func runReplay(_ context.Context, c *cli.Command) error {
	switch page := c.String("html"); {
	case (c.String("rules") == "") == (c.String("policy") == ""):
		return usageError{errors.New("replay needs either -rules or -policy")}
	case c.String("rules") != "" && (c.String("key") != "client" || c.String("cost") != ""):
		return usageError{errors.New("-key and -cost go with -policy: rules have their own")}
	case page != "" && !slices.Contains([]string{".html", ".htm"}, strings.ToLower(filepath.Ext(page))):
		return usageError{fmt.Errorf("-html would write over %q, want a file whose name ends in .html", page)}
	}
	o := replay.Options{Fields: c.StringSlice("field"), Settle: c.StringSlice("settle")}
	var err error
	if c.IsSet("log-format") {
		o.Format, err = logs.ParseFormat(c.String("log-format"))
		if err != nil {
			return usageError{fmt.Errorf("-log-format: %w", err)}
		}
	}
	o.Rules, err = rulesOf(c)
	if err != nil {
		return err
	}
	r, err := replay.New(o)
	if err != nil {
		return usageError{err}
	}
	defer r.Close()
	if err := readLogs(c, r); err != nil {
		return err
	}
	bar := newBar(c.ErrWriter, "Replaying", r.Len())
	report, err := r.Play(func(done int64) { _ = bar.Set64(done) })
	_ = bar.Finish() // A bar that cannot be drawn is no loss.
	if err != nil {
		return err
	}
	return writeReport(c, report)
}

func rulesOf(c *cli.Command) (sets []replay.Rules, _ error) {
	if text := c.String("policy"); text != "" {
		policy, err := pawl.ParsePolicy(text)
		if err != nil {
			return nil, usageError{fmt.Errorf("-policy: %s", strings.TrimPrefix(err.Error(), "pawl: "))}
		}
		key := strings.FieldsFunc(c.String("key"), func(r rune) bool { return r == ',' })
		limit := rules.Limit{Name: "policy", Key: key, Cost: c.String("cost"), Policy: policy}
		sets = append(sets, replay.Rules{Name: policy.String(), Config: rules.Config{Limits: []rules.Limit{limit}}})
	}
	for _, path := range []string{c.String("rules"), c.String("against")} {
		if path == "" {
			continue
		}
		config, err := rules.ReadFile(path)
		if err != nil {
			return nil, err
		}
		sets = append(sets, replay.Rules{Name: path, Config: config})
	}
	return sets, nil
}

const standardInput = "-"

// readLogs looks for every file before it reads the first.
func readLogs(c *cli.Command, r *replay.Replay) error {
	paths := c.Args().Slice()
	if len(paths) == 0 {
		paths = []string{standardInput}
	}
	size, err := sizeOf(paths)
	if err != nil {
		return err
	}
	bar := newBar(c.ErrWriter, "Reading", size)
	defer bar.Finish() //nolint:errcheck // A bar that cannot be drawn is no loss.
	read := func(name string, log io.Reader) error {
		if !isTerminal(log) {
			log = io.TeeReader(log, writerFunc(func(p []byte) { _ = bar.Add(len(p)) })) // It fails for a file that has grown.
		}
		return r.Read(name, log)
	}
	for _, path := range paths {
		if path == standardInput {
			err = read("standard input", c.Reader)
		} else if file, failure := os.Open(path); failure == nil {
			err = errors.Join(read(path, file), file.Close())
		} else {
			err = failure
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// sizeOf returns the bytes of some files, or -1 if one is a pipe. It refuses one that is there twice, as two patterns may both match it.
func sizeOf(paths []string) (size int64, _ error) {
	bySize, hasPipe := map[int64][]os.FileInfo{}, false
	for _, path := range paths {
		if path == standardInput {
			hasPipe = true
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return 0, err
		}
		if slices.ContainsFunc(bySize[info.Size()], func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return 0, usageError{fmt.Errorf("%s is given twice, and its requests would count twice", path)}
		}
		bySize[info.Size()], size, hasPipe = append(bySize[info.Size()], info), size+info.Size(), hasPipe || !info.Mode().IsRegular()
	}
	if hasPipe {
		return -1, nil
	}
	return size, nil
}

// writeReport prints it first, so that it is not lost if the page cannot be saved.
func writeReport(c *cli.Command, report *replay.Report) error {
	write := show.Text
	if c.Bool("json") {
		write = show.JSON
	}
	if err := write(c.Writer, report); err != nil || c.String("html") == "" {
		return err
	}
	var page bytes.Buffer
	if err := show.Page(&page, report); err != nil {
		return err
	}
	return os.WriteFile(c.String("html"), page.Bytes(), 0o666)
}
