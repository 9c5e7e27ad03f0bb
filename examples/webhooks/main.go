// Webhooks delivers events to endpoints of its own making, in order and at a pace for each, through a restart.
// One endpoint hangs, one fails now and then, and one is paused for a while. None of them delays the healthy one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
)

const attempts = 8

// event is what a real service would save in its database.
type event struct {
	URL, Body string
	Attempts  int
}

type service struct {
	tasks *executor.Executor
	queue *executor.Queue
}

// paceOf gives the rate that an endpoint has asked for. The zero Policy stands for the usual one.
func paceOf(url string) pawl.Policy {
	if strings.HasSuffix(url, "/healthy") {
		return pawl.GCRA(pawl.PerSecond(100), 1)
	}
	return pawl.Policy{}
}

func start() (*service, error) {
	endpoints, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(20), 1))
	if err != nil {
		return nil, err
	}
	paces, err := pawl.WithPolicyByKey(pawl.KeyedGate(endpoints), paceOf)
	if err != nil {
		return nil, err
	}
	tasks, err := executor.New(executor.Config{Workers: 64, OnError: func(e *executor.TaskError) { fmt.Printf("gave up on %v: %v\n", e.Tag, e.Err) }})
	if err != nil {
		return nil, err
	}
	queue, err := tasks.NewQueue(executor.QueueConfig{Gate: paces, Ordered: true})
	return &service{tasks, queue}, err
}

func (s *service) send(ctx context.Context, e event) error {
	_, err := s.queue.Submit(e.deliver, executor.Key(e.URL), executor.Tag(e), executor.Values(ctx), executor.Timeout(time.Second),
		executor.Retry(executor.Backoff{Attempts: max(attempts-e.Attempts, 1), Base: 50 * time.Millisecond}))
	return err
}

// stop returns the events that have not been delivered, in order.
func (s *service) stop(ctx context.Context) (saved []event, err error) {
	left, err := s.tasks.Stop(ctx)
	for _, task := range left {
		e := task.Tag.(event)
		e.Attempts += task.Attempts
		saved = append(saved, e)
	}
	return saved, err
}

func (e event) deliver(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL, strings.NewReader(e.Body))
	if err != nil {
		return executor.Permanent(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close() // The status says all.
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func run(ctx context.Context, r *receivers) error {
	s, err := start()
	if err != nil {
		return err
	}
	s.queue.Pause(r.url("paused"))
	for _, body := range strings.Fields("1 2 3 4 5") {
		for _, name := range names {
			if err := s.send(ctx, event{URL: r.url(name), Body: body}); err != nil {
				return err
			}
		}
	}
	time.Sleep(400 * time.Millisecond)
	saved, err := s.stop(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("stopped, with %d events saved\n%s", len(saved), r)

	s, err = start()
	if err != nil {
		return err
	}
	for _, e := range saved {
		if err := s.send(ctx, e); err != nil {
			return err
		}
	}
	if err := errors.Join(s.tasks.Wait(ctx), s.tasks.Shutdown(ctx)); err != nil {
		return err
	}
	fmt.Printf("after the restart\n%s", r)
	return nil
}

func main() {
	if err := run(context.Background(), startReceivers()); err != nil {
		log.Fatal(err)
	}
}
