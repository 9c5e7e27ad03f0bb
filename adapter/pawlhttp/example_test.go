package pawlhttp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
)

func ExampleMiddleware() {
	clients, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerMinute(1), 1))
	if err != nil {
		log.Fatal(err)
	}
	hello := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	handler := pawlhttp.Middleware(pawl.KeyedGate(clients), pawlhttp.Name("api"))(hello)

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
	// Output:
	// 200 "api";q=1;w=60
	// 429 "api";q=1;w=60
}

func ExampleNewTransport() {
	hosts, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(5), 1))
	if err != nil {
		log.Fatal(err)
	}
	transport, err := pawlhttp.NewTransport(nil, pawl.KeyedGate(hosts), pawlhttp.MaxPause(5*time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	response, err := (&http.Client{Transport: transport}).Get(server.URL)
	fmt.Println(response.Status, err, response.Body.Close())
	// Output: 404 Not Found <nil> <nil>
}
