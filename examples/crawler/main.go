// Crawler follows the links of three sites of its own making, politely: five requests a second to each, a pause when one says 429,
// and retries with jitter when one fails.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/executor"
)

func main() {
	if err := crawl(startSites()); err != nil {
		log.Fatal(err)
	}
}

type crawler struct {
	client *http.Client
	tasks  *executor.Executor
	seen   sync.Map
	start  time.Time
}

func crawl(roots []string) error {
	hosts, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(5), 1))
	if err != nil {
		return err
	}
	transport, err := pawlhttp.NewTransport(nil, pawl.KeyedGate(hosts))
	if err != nil {
		return err
	}
	tasks, err := executor.New(executor.Config{Workers: 64, OnError: func(e *executor.TaskError) { fmt.Printf("gave up on %v: %v\n", e.Tag, e.Err) }})
	if err != nil {
		return err
	}
	c := &crawler{client: &http.Client{Transport: transport}, tasks: tasks, start: time.Now()}
	if err := errors.Join(c.follow(roots), tasks.Wait(context.Background())); err != nil {
		return err
	}
	stats := tasks.Stats()
	fmt.Printf("%d pages fetched, %d given up, %d retries\n", stats.Succeeded, stats.Failed, stats.Retries)
	return tasks.Shutdown(context.Background())
}

func (c *crawler) follow(links []string) error {
	for _, link := range links {
		if _, seen := c.seen.LoadOrStore(link, true); seen {
			continue
		}
		_, err := c.tasks.After(50*time.Millisecond, func(ctx context.Context) error { return c.fetch(ctx, link) },
			executor.Jitter(50*time.Millisecond), executor.Retry(executor.Backoff{Attempts: 8}), executor.Timeout(30*time.Second), executor.Tag(link))
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *crawler) fetch(ctx context.Context, link string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil {
		return executor.Permanent(err)
	}
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	page, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err := errors.Join(err, response.Body.Close()); err != nil {
		return err
	}
	fmt.Printf("%4.1fs %d %s\n", time.Since(c.start).Seconds(), response.StatusCode, link)
	switch wait, asked := pawlhttp.RetryAfter(response); {
	case response.StatusCode == http.StatusOK:
		return c.follow(strings.Fields(string(page)))
	case asked:
		return executor.RetryAfter(errors.New(response.Status), min(wait, time.Minute))
	case response.StatusCode < http.StatusInternalServerError:
		return executor.Permanent(errors.New(response.Status))
	}
	return errors.New(response.Status)
}
