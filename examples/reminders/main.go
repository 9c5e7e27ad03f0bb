// Reminders sends each reminder at its time and at a pace, lets users move or cancel theirs, and keeps the rest through a restart.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/executor"
)

// reminder is what a real service would save in its database.
type reminder struct {
	ID, User, Text string
	Due            time.Time
}

type service struct {
	tasks *executor.Executor
	queue *executor.Queue
}

func start() (*service, error) {
	provider, err := pawl.New(pawl.GCRA(pawl.PerSecond(100), 1))
	if err != nil {
		return nil, err
	}
	tasks, err := executor.New(executor.Config{})
	if err != nil {
		return nil, err
	}
	// Users take turns at the provider's limit, so one with many reminders delays nobody for long.
	queue, err := tasks.NewQueue(executor.QueueConfig{Gate: provider})
	return &service{tasks, queue}, err
}

// set adds a reminder, or replaces the one of the same ID. One that is overdue is sent as soon as it can be.
func (s *service) set(r reminder) error {
	_, err := s.queue.At(r.Due, r.send, executor.ID(r.ID), executor.Key(r.User), executor.Tag(r), executor.Retry(executor.Backoff{Attempts: 5}))
	return err
}

func (r reminder) send(context.Context) error {
	_, err := fmt.Printf("to %s: %s\n", r.User, r.Text)
	return err
}

func run(ctx context.Context) error {
	s, err := start()
	if err != nil {
		return err
	}
	now := time.Now()
	err = errors.Join(
		s.set(reminder{"1", "ann", "call at two", now.Add(time.Hour)}),
		s.set(reminder{"2", "bob", "water the plants", now.Add(time.Hour)}),
		s.set(reminder{"1", "ann", "call now", now.Add(50 * time.Millisecond)}),
	)
	if err != nil {
		return err
	}
	fmt.Println("cancelled:", s.queue.CancelID("2"))
	if err := s.queue.Wait(ctx); err != nil {
		return err
	}

	if err := s.set(reminder{"3", "bob", "the oven is hot", time.Now().Add(time.Second)}); err != nil {
		return err
	}
	left, err := s.tasks.Stop(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("stopped, with %d saved\n", len(left))
	s, err = start()
	if err != nil {
		return err
	}
	for _, task := range left {
		if err := s.set(task.Tag.(reminder)); err != nil {
			return err
		}
	}
	return errors.Join(s.queue.Wait(ctx), s.tasks.Shutdown(ctx))
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
