// Modelapi is the root module's example of that name on Redis, so that any number of nodes share its limits and its credit.
//
//	redis-server --bind 127.0.0.1 --port 7000 --save "" &
//	go run ./examples/modelapi -redis 127.0.0.1:7000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/adapter/pawlredis"
	"github.com/pawl/pawl/quota"
)

// A real service would authenticate the request first, and set this header itself.
const customerHeader = "X-Customer"

const longestAnswer = 1000

func estimate(r *http.Request) int64 { return max(r.ContentLength, 0)/4 + longestAnswer }

func newAPI(client redis.UniversalClient, credit *quota.Quota) (http.Handler, error) {
	requests, errRequests := pawlredis.New(client, "requests", pawl.GCRA(pawl.PerMinute(60), 20))
	tokens, errTokens := pawlredis.New(client, "tokens", pawl.GCRA(pawl.PerMinute(4000), 4000))
	if err := errors.Join(errRequests, errTokens); err != nil {
		return nil, err
	}
	customer := pawlhttp.KeyByHeader(customerHeader)
	return pawlhttp.Layers(
		pawlhttp.Layer("requests", requests, customer),
		pawlhttp.Layer("tokens", tokens, customer, pawlhttp.Cost(estimate)),
		pawlhttp.Layer("credit", credit, customer, pawlhttp.Cost(estimate)),
		pawlhttp.OnRefusal(func(w http.ResponseWriter, r *http.Request, _ pawl.Decision) {
			refusal, _ := pawlhttp.Refusal(r.Context())
			http.Error(w, "over the limit on "+refusal.Layer, http.StatusTooManyRequests)
		}),
	)(http.HandlerFunc(complete)), nil
}

func complete(w http.ResponseWriter, r *http.Request) {
	used := max(r.ContentLength, 0)/4 + 150 // The model would say.
	if err := errors.Join(pawlhttp.Settle(r.Context(), "tokens", used), pawlhttp.Settle(r.Context(), "credit", used)); err != nil {
		log.Print(err)
	}
	_, _ = fmt.Fprintf(w, "estimated %d tokens, used %d\n", estimate(r), used)
}

func main() {
	addresses := flag.String("redis", "", "the `address` of a server, or several of a cluster with commas between")
	flag.Parse()
	if *addresses == "" {
		log.Fatal("-redis is missing: give the address of a server")
	}
	if err := run(context.Background(), redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(*addresses, ",")})); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, client redis.UniversalClient) error {
	credit, err := quota.New(quota.Config{Tiers: []quota.Tier{{Name: "prepaid"}}, Store: pawlredis.Store(client, "credit")})
	if err != nil {
		return err
	}
	api, err := newAPI(client, credit)
	if err := errors.Join(err, credit.TopUp(ctx, "acme", 3000, "order-1")); err != nil {
		return err
	}
	// By their estimates, only two of these would fit the credit.
	for range 9 {
		request, response := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat("word", 100))), httptest.NewRecorder()
		request.Header.Set(customerHeader, "acme")
		api.ServeHTTP(response, request)
		fmt.Print(response.Code, " ", response.Body)
	}
	balance, err := credit.Balance(ctx, "acme")
	fmt.Println("credit left:", balance.Credit)
	return errors.Join(err, credit.Close())
}
