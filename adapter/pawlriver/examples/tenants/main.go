// Tenants has River send the mails of two tenants, each at 20 a second. The small one does not wait for the large one's backlog.
// The limit is this process's own. For several processes, make it with pawlredis.New.
//
// It adds River's tables to the database, so give it an empty one:
//
//	go run ./examples/tenants -postgres postgres://127.0.0.1/scratch
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlriver"
)

type mail struct{ Tenant string }

func (mail) Kind() string { return "mail" }

func main() {
	url := flag.String("postgres", "", "the `URL` of a database")
	flag.Parse()
	if *url == "" {
		log.Fatal("-postgres is missing: give the URL of a database")
	}
	if err := run(context.Background(), *url); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string) error {
	sent, workers := make(chan string), river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[mail]) error {
		sent <- job.Args.Tenant
		return nil
	}))

	mails, err1 := pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(20), 20))
	config, err2 := pawlriver.Paced(&river.Config{Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}}},
		func(_ context.Context, job *rivertype.JobRow) ([]pawl.Check, error) {
			var args mail
			err := json.Unmarshal(job.EncodedArgs, &args)
			return []pawl.Check{{Gate: pawl.KeyedGate(mails), Key: args.Tenant}}, err
		})
	driver, err3 := openDatabase(ctx, url)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	client, err := river.NewClient(driver, config)
	if err != nil {
		return err
	}

	left, start := map[string]int{"large": 100, "small": 5}, time.Now()
	for _, tenant := range []string{"large", "small"} {
		if _, err := client.InsertMany(ctx, slices.Repeat([]river.InsertManyParams{{Args: mail{tenant}}}, left[tenant])); err != nil {
			return err
		}
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	for left["large"]+left["small"] > 0 {
		tenant := <-sent
		left[tenant]--
		if left[tenant] == 0 {
			fmt.Printf("%s is done after %.1f s\n", tenant, time.Since(start).Seconds())
		}
	}
	return client.Stop(ctx)
}

func openDatabase(ctx context.Context, url string) (*riverpgxv5.Driver, error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, err
	}
	driver := riverpgxv5.New(pool)
	migrator, err := rivermigrate.New(driver, nil)
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	return driver, err
}
