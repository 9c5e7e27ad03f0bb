// Gateway is the root module's example of that name on Redis, so that any number of nodes share its limits.
// On one server, the three layers take one round trip. On a cluster, a user and its organisation lie together, and the address is a step of its own.
//
//	redis-server --bind 127.0.0.1 --port 7000 --save "" &
//	go run ./examples/gateway -redis 127.0.0.1:7000
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/adapter/pawlredis"
)

// A real gateway would authenticate the request first, and set this header itself. Its value is "organisation/name".
const userHeader = "X-User"

// plans has the users who are not on the free plan. A real gateway would ask its database.
var plans = map[string]pawl.Policy{"acme/ann": pawl.GCRA(pawl.PerSecond(100), 50)}

func organisationOf(user string) string { return strings.Split(user, "/")[0] }

func newGateway(backEnd http.Handler, client redis.UniversalClient) (http.Handler, error) {
	together := pawlredis.GroupBy(organisationOf)
	addresses, errAddresses := pawlredis.New(client, "address", pawl.GCRA(pawl.PerSecond(200), 100), pawlredis.FailOpen())
	users, errUsers := pawlredis.New(client, "user", pawl.GCRA(pawl.PerMinute(10), 5), together)
	organisations, errOrganisations := pawlredis.New(client, "organisation", pawl.CalendarWindow(1000, pawl.Month, "UTC"), together)
	if err := errors.Join(errAddresses, errUsers, errOrganisations); err != nil {
		return nil, err
	}
	return pawlhttp.Layers(
		pawlhttp.Layer("address", addresses),
		pawlhttp.Layer("user", users,
			pawlhttp.KeyByHeader(userHeader),
			pawlhttp.Plan(func(r *http.Request) pawl.Policy { return plans[r.Header.Get(userHeader)] })),
		pawlhttp.Layer("organisation", organisations,
			pawlhttp.KeyByHeader(userHeader),
			pawlhttp.KeyBy(func(_ *http.Request, user string) string { return organisationOf(user) })),
	)(backEnd), nil
}

func hello(w http.ResponseWriter, r *http.Request) {
	month, _ := pawlhttp.OutcomeOf(r.Context(), "organisation")
	_, _ = fmt.Fprintf(w, "%q has %d calls left this month\n", month.Key, month.Remaining)
}

func main() {
	listen := flag.String("listen", "", "the `address` to serve on")
	addresses := flag.String("redis", "", "the `address` of a server, or several of a cluster with commas between")
	flag.Parse()
	if *addresses == "" {
		log.Fatal("-redis is missing: give the address of a server")
	}
	gateway, err := newGateway(http.HandlerFunc(hello), redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Split(*addresses, ",")}))
	if err != nil {
		log.Fatal(err)
	}
	if *listen != "" {
		log.Fatal((&http.Server{Addr: *listen, Handler: gateway, ReadHeaderTimeout: 5 * time.Second}).ListenAndServe())
	}
	for _, user := range []string{"acme/bob", "acme/ann", "zenith/cat"} {
		burst(gateway, user)
	}
}

func burst(gateway http.Handler, user string) {
	served, last := 0, ""
	for range 30 {
		request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		request.Header.Set(userHeader, user)
		gateway.ServeHTTP(response, request)
		if response.Code == http.StatusOK {
			served, last = served+1, response.Body.String()
		}
	}
	fmt.Printf("%-10s %2d of 30 served; %s", user, served, last)
}
