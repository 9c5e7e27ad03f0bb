// Modelapi is a model's API that limits each customer's requests and tokens, and sells tokens as credit. A call's tokens are known only
// from its answer, so it is admitted on an estimate and settled afterwards. The program makes some calls to itself, and ends.
//
// adapter/pawlredis/examples/modelapi has the same limits on Redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/quota"
)

// A real service would authenticate the request first, and set this header itself.
const customerHeader = "X-Customer"

const longestAnswer = 1000

func estimate(r *http.Request) int64 { return max(r.ContentLength, 0)/4 + longestAnswer }

func newAPI(credit *quota.Quota) (http.Handler, error) {
	requests, errRequests := pawl.NewKeyed[string](pawl.GCRA(pawl.PerMinute(60), 20))
	tokens, errTokens := pawl.NewKeyed[string](pawl.GCRA(pawl.PerMinute(4000), 4000))
	if err := errors.Join(errRequests, errTokens); err != nil {
		return nil, err
	}
	customer := pawlhttp.KeyByHeader(customerHeader)
	return pawlhttp.Layers(
		pawlhttp.Layer("requests", pawl.KeyedGate(requests), customer),
		pawlhttp.Layer("tokens", pawl.KeyedGate(tokens), customer, pawlhttp.Cost(estimate)),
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
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	credit, err := quota.New(quota.Config{Tiers: []quota.Tier{{Name: "prepaid"}}})
	if err != nil {
		return err
	}
	api, err := newAPI(credit)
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
	return err
}
