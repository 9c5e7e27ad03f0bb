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
	batcher *batcher.Batcher
	scripts *scripts
	// now is a monotonic clock. It only ages what the node remembers: the server never hears of it.
	now func() time.Duration
	// date chooses the calendar windows among which the server's clock picks.
	date    func() time.Time
	rivalry rivalry
}

func (n *node) init(client redis.UniversalClient, opts []Option) (err error) {
	n.config, err = configure(client, opts)
	if err != nil {
		return err
	}
	n.client, n.batcher, n.scripts = client, batcher.New(client, n.config.timeout), usualScripts
	n.now, n.date = n.batcher.Now, time.Now
	return nil
}

func (n *node) call(ctx context.Context, target batcher.Target, op string, terms batcher.Terms) (batcher.Answer, error) {
	a, err := n.batcher.Do(ctx, target, op, terms)
	if err != nil && !errors.Is(err, batcher.ErrBusy) { // A flood of those must be cheap.
		err = keyError(target.Key, err)
	}
	return a, err
}

func keyError(redisKey string, err error) error {
	return fmt.Errorf("pawlredis: key %s: %w", redisKey, err)
}
