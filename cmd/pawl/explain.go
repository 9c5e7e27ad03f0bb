package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/urfave/cli/v3"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/cmd/pawl/internal/show"
	"github.com/pawl/pawl/inflight"
	"github.com/pawl/pawl/rules"
)

// redisPatience is the Timeout of each call. A person can wait longer than a server.
const redisPatience = 5 * time.Second

// redisCommand is explain or reset. A reset shows the limits as it has left them.
func redisCommand(name, usage string, own ...cli.Flag) *cli.Command {
	return &cli.Command{Name: name, Usage: usage, ArgsUsage: "NAME=VALUE...", Action: runOnRedis, Flags: append([]cli.Flag{
		&cli.StringFlag{Name: "rules", Usage: "the `file` of rules that the servers have"},
		&cli.StringFlag{Name: "redis", Usage: "the `URL` of their Redis, by default $REDIS_URL. Add ?master_name=NAME for Sentinel"},
		&cli.BoolFlag{Name: "cluster", Usage: "Redis is a cluster"},
		&cli.StringFlag{Name: "prefix", Usage: "the `text` that the servers put before a limit's name when they make its gate"},
	}, own...)}
}

func runOnRedis(ctx context.Context, c *cli.Command) error {
	address, prefix, limits := cmp.Or(c.String("redis"), os.Getenv("REDIS_URL")), c.String("prefix"), c.StringSlice("limit")
	if c.String("rules") == "" || address == "" {
		return usageError{fmt.Errorf("%s needs -rules and -redis", c.Name)}
	}
	config, err := rules.ReadFile(c.String("rules"))
	if err != nil {
		return err
	}
	request, err := parseRequest(c.Args().Slice(), config.Attributes())
	if err != nil {
		return usageError{err}
	}
	if err := aimAt(config.Limits, limits, request); err != nil {
		return usageError{err}
	}
	logging.Disable() // The error of the call says it once.
	client, err := connect(address, c.Bool("cluster"))
	if err != nil {
		return usageError{err}
	}
	defer client.Close() //nolint:errcheck // Every call has been answered by then.
	set, err := rules.New(config, rules.Options{
		NewGate: func(name string, p pawl.Policy) (pawl.Gate, error) {
			return pawlredis.New(client, prefix+name, p, pawlredis.Timeout(redisPatience))
		},
		NewInFlight: func(name string, limit int) (inflight.Gate, error) {
			return pawlredis.NewLeases(client, prefix+name, limit, pawlredis.Timeout(redisPatience))
		},
	})
	if err != nil {
		return err
	}
	outcomes, err := set.Explain(ctx, request)
	if err == nil && c.Name == "reset" {
		err = reset(ctx, set, request, outcomes, limits)
		if err == nil {
			outcomes, err = set.Explain(ctx, request)
		}
	}
	if err != nil {
		return err
	}
	return writeOutcomes(c.Writer, outcomes)
}

// aimAt has the named limits apply whatever their conditions, so that they are shown. It refuses a request that lacks a part of their keys:
// another key than the customer's would be reset.
func aimAt(limits []rules.Limit, names []string, request rules.Attributes) error {
	for i := range limits {
		l := &limits[i]
		if !slices.ContainsFunc(names, func(name string) bool { return strings.TrimSpace(name) == l.Name }) {
			continue
		}
		l.When, l.Unless = nil, nil
		keyAlone := rules.Config{Limits: []rules.Limit{{Name: l.Name, Key: l.Key, Policy: l.Policy, InFlight: l.InFlight}}}
		for _, name := range keyAlone.Attributes() {
			if _, isGiven := request[name]; !isGiven {
				return fmt.Errorf("the key of the limit %q needs %s=VALUE, or %[2]s= for the requests that lack it", l.Name, name)
			}
		}
	}
	return nil
}

// reset leaves out the limits that the request shares with others for want of a key, unless they are named.
// One slip would otherwise reset a limit for everybody.
func reset(ctx context.Context, set *rules.Set, request rules.Attributes, outcomes []rules.Outcome, limits []string) error {
	if len(limits) == 0 {
		for _, o := range outcomes {
			if !o.InFlight && strings.Trim(o.Key, "|") != "" && !slices.Contains(limits, o.Name) {
				limits = append(limits, o.Name)
			}
		}
	}
	if len(limits) == 0 {
		return errors.New("the request has no key of its own at any limit that applies: give more of its attributes, or name a limit with -limit")
	}
	return set.Reset(ctx, request, limits...)
}

// parseRequest refuses an attribute that the rules do not use, as a misspelt one would give the answer for another key.
func parseRequest(pairs, known []string) (rules.Attributes, error) {
	request := rules.Attributes{}
	for _, pair := range pairs {
		name, value, isPair := strings.Cut(pair, "=")
		i := slices.Index(known, name)
		if i < 0 {
			i = slices.IndexFunc(known, func(other string) bool { return strings.EqualFold(other, name) })
		}
		switch {
		case !isPair:
			return nil, fmt.Errorf("the argument %d has no =, want an attribute as in org=acme", len(request)+1)
		case strings.EqualFold(name, "path") && (strings.Contains(value, "?") || strings.Contains(value, "://")):
			return nil, errors.New("the path is a URL or has a query, want it alone, beside host=NAME and query.NAME=VALUE")
		case i >= 0:
			request[known[i]] = value
		case !slices.Contains([]string{"client", "method", "path", "host"}, name):
			return nil, fmt.Errorf("the rules do not use the attribute %q, want one of %s", name, strings.Join(known, ", "))
		}
	}
	return request, nil
}

func connect(address string, isCluster bool) (redis.UniversalClient, error) {
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil { // That error would show the password.
		return nil, errors.New("-redis is no URL, want one such as redis://user:password@localhost:6379/0")
	}
	switch {
	case isCluster:
		options, err := redis.ParseClusterURL(address)
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(options), nil
	case parsed.Query().Has("master_name"):
		options, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(options), nil
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}

func writeOutcomes(out io.Writer, outcomes []rules.Outcome) error {
	if outcomes == nil {
		_, err := fmt.Fprintln(out, "No limit applies to that request.")
		return err
	}
	var text strings.Builder
	text.WriteString("LIMIT\tKEY\tRULE\tLEFT\tFULL IN\tNOW\n")
	for _, o := range outcomes {
		rule, full := "in flight", "-"
		if !o.InFlight {
			rule = o.Policy.String()
		}
		if o.ResetAfter > 0 {
			full = roundUp(o.ResetAfter)
		}
		fmt.Fprintf(&text, "%s\t%s\t%s\t%d of %d\t%s\t%s\n", show.Plain(o.Name), strconv.Quote(o.Key), rule, o.Remaining, o.Limit, full, answer(&o))
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	return cmp.Or(err, table.Flush())
}

func answer(o *rules.Outcome) string {
	verb := "refuses"
	if o.Shadow {
		verb = "is a shadow, and would refuse"
	}
	switch {
	case o.Allowed:
		return "admits"
	case o.Never:
		return fmt.Sprintf("%s a cost of %d for good", verb, o.Cost)
	case o.InFlight:
		return verb + " until other work ends"
	}
	return verb + " for " + roundUp(o.RetryAfter)
}

func roundUp(d time.Duration) string { return (d + time.Second - 1).Truncate(time.Second).String() }
