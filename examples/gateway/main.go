// Gateway is an API gateway with a VIP and a regular tier, in front of a back end that can take 200 requests a second.
// By itself it sends a burst as each of three accounts, and ends. With -listen it serves until it is stopped:
//
//	go run ./examples/gateway -listen 127.0.0.1:8080
//	curl -i --retry 3 -H 'X-Account: bob' http://127.0.0.1:8080
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/quota"
)

// A real gateway would authenticate the request first, and set this header itself.
const accountHeader = "X-Account"

func main() {
	listen := flag.String("listen", "", "the `address` to serve on")
	flag.Parse()
	if err := run(*listen); err != nil {
		log.Fatal(err)
	}
}

func run(listen string) error {
	backEnd := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "hello") }))
	defer backEnd.Close()
	gateway, err := newGateway(&url.URL{Scheme: "http", Host: backEnd.Listener.Addr().String()})
	if err != nil {
		return err
	}
	if listen != "" {
		fmt.Printf("serving on %s; the account \"ann\" is a VIP\n", listen)
		return (&http.Server{Addr: listen, Handler: gateway, ReadHeaderTimeout: 5 * time.Second}).ListenAndServe()
	}
	server := httptest.NewServer(gateway)
	defer server.Close()
	for _, account := range []string{"bob", "cat", "ann"} {
		if err := burst(server.URL, account); err != nil {
			return err
		}
	}
	return nil
}

func newGateway(backEnd *url.URL) (http.Handler, error) {
	accounts, err := quota.New(quota.Config{
		Shared:  pawl.GCRA(pawl.PerSecond(200), 100),
		Default: "regular",
		Tiers: []quota.Tier{
			{Name: "vip", Allowance: pawl.GCRA(pawl.PerSecond(100), 50)},
			{Name: "regular", Allowance: pawl.GCRA(pawl.PerSecond(1), 5), Headroom: 50},
		},
	})
	if err != nil {
		return nil, err
	}
	if err := accounts.Move(context.Background(), "ann", "vip"); err != nil {
		return nil, err
	}
	limit := pawlhttp.Middleware(accounts, pawlhttp.Name("api"), pawlhttp.KeyByHeader(accountHeader))
	return limit(httputil.NewSingleHostReverseProxy(backEnd)), nil
}

func burst(url, account string) error {
	const requests = 30
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set(accountHeader, account)
	statuses, last := map[int]int{}, ""
	for range requests {
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		statuses[response.StatusCode]++
		last = response.Header.Get("RateLimit")
		if err := response.Body.Close(); err != nil {
			return err
		}
	}
	fmt.Printf("%s: %2d served, %2d refused; RateLimit: %s\n", account, statuses[http.StatusOK], statuses[http.StatusTooManyRequests], last)
	return nil
}
