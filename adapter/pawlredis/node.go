package pawlredis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// node is what a limiter, a store and leases all have.
type node struct {
	client  redis.UniversalClient
	config  config
	user    *batcher.User
	scripts *scripts
	// now is a monotonic clock. It only ages what the node remembers: the server never hears of it.
	now func() time.Duration
	// date chooses the calendar windows among which the server's clock picks.
	date    func() time.Time
	rivalry rivalry
}

// configure checks the options. Once all else is valid too, the caller calls connect.
func (n *node) configure(client redis.UniversalClient, opts []Option) (err error) {
	n.config, err = configure(client, opts)
	n.client, n.scripts, n.date = client, usualScripts, time.Now
	return err
}

func (n *node) connect() {
	lost := func(key string, err error) { n.config.onError(keyError(key, err)) }
	n.user = batcher.NewUser(n.client, n.config.timeout, lost, n.scripts.limiter, n.scripts.layers[1], n.scripts.account, n.scripts.leases)
	n.now = n.user.Now
}

func (n *node) call(ctx context.Context, target batcher.Target, op string, terms batcher.Terms) (batcher.Answer, error) {
	a, err := n.user.Do(ctx, target, op, terms)
	if err != nil && !errors.Is(err, batcher.ErrBusy) { // A flood of those must be cheap.
		err = keyError(target.Key, err)
	}
	return a, err
}

// close is as in batcher.User.
func (n *node) close(last func()) error {
	if err := n.user.Close(last); err != nil {
		return &redactedError{"pawlredis: some tokens or leases may not have been given back", err}
	}
	return nil
}

func keyError(redisKey string, err error) error {
	return &redactedError{"pawlredis: key " + redisKey, err}
}

// redactedError shows no more of a key than pawl.RedactKey does, also where the server has quoted one.
type redactedError struct {
	subject string
	cause   error
}

func (e *redactedError) Error() string { return redactKeys(fmt.Sprint(e.subject, ": ", e.cause)) }

func (e *redactedError) Unwrap() error { return e.cause }
