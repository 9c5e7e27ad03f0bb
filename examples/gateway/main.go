// Gateway is an API gateway with limits for each address, user and organisation. A request passes all three or is charged to none.
// By itself it sends a burst as each of three users, and ends. With -listen it serves until it is stopped:
//
//	go run ./examples/gateway -listen 127.0.0.1:8080
//	curl -i --retry 3 -H 'X-User: acme/bob' http://127.0.0.1:8080
//
// adapter/pawlredis/examples/gateway has the same limits on Redis.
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

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
)

// A real gateway would authenticate the request first, and set this header itself. Its value is "organisation/name".
const userHeader = "X-User"

// plans has the users who are not on the free plan. A real gateway would ask its database.
var plans = map[string]pawl.Policy{"acme/ann": pawl.GCRA(pawl.PerSecond(100), 50)}

func newGateway(backEnd http.Handler, refused *pawl.MostRefused) (http.Handler, error) {
	addresses, errAddresses := pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(200), 100))
	users, errUsers := pawl.NewKeyed[string](pawl.GCRA(pawl.PerMinute(10), 5))
	organisations, errOrganisations := pawl.NewKeyed[string](pawl.CalendarWindow(1000, pawl.Month, "UTC"))
	if err := errors.Join(errAddresses, errUsers, errOrganisations); err != nil {
		return nil, err
	}
	return pawlhttp.Layers(
		pawlhttp.Layer("address", pawl.KeyedGate(addresses)),
		pawlhttp.Layer("user", pawl.Wrap(pawl.KeyedGate(users), pawl.Hooks{Observe: refused.Observe}),
			pawlhttp.KeyByHeader(userHeader),
			pawlhttp.Plan(func(r *http.Request) pawl.Policy { return plans[r.Header.Get(userHeader)] })),
		pawlhttp.Layer("organisation", pawl.KeyedGate(organisations),
			pawlhttp.KeyByHeader(userHeader),
			pawlhttp.KeyBy(func(_ *http.Request, user string) string { return strings.Split(user, "/")[0] })),
	)(backEnd), nil
}

func hello(w http.ResponseWriter, r *http.Request) {
	month, _ := pawlhttp.OutcomeOf(r.Context(), "organisation")
	_, _ = fmt.Fprintf(w, "%q has %d calls left this month\n", month.Key, month.Remaining)
}

func main() {
	listen := flag.String("listen", "", "the `address` to serve on")
	flag.Parse()
	refused, err := pawl.NewMostRefused(100)
	if err != nil {
		log.Fatal(err)
	}
	gateway, err := newGateway(http.HandlerFunc(hello), refused)
	if err != nil {
		log.Fatal(err)
	}
	if *listen != "" {
		log.Fatal((&http.Server{Addr: *listen, Handler: gateway, ReadHeaderTimeout: 5 * time.Second}).ListenAndServe())
	}
	for _, user := range []string{"acme/bob", "acme/ann", "zenith/cat"} {
		burst(gateway, user)
	}
	for _, user := range refused.Keys() {
		fmt.Printf("%s was refused %d times\n", user.Key, user.AtLeast)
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
