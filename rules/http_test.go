package rules_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestMountedOnHTTP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSet(`limits:
- {name: slow, when: {path: /slow}, in_flight: 1}
- {name: address, key: client, policy: 2/h, when: {host: a.test, method: GET, path: /login}, unless: {client: 10.0.0.0/8}}
- {name: tokens, key: user, cost: header.X-Tokens, policy: 100/h, when: {user: "*"}}`)
		h := pawlhttp.Rules(s, pawlhttp.TrustProxies("192.0.2.1"), pawlhttp.Attributes(func(r *http.Request) map[string]string {
			return map[string]string{"user": r.URL.Query().Get("user")}
		}))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				time.Sleep(time.Second)
			}
			o, _ := pawlhttp.OutcomeOf(r.Context(), "tokens")
			check.Must(fmt.Fprint(w, o.Key))
			check.Is(t, pawlhttp.Settle(r.Context(), "tokens", 1), nil)
		}))
		get := func(url, header, value string) string {
			r, w := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
			r.Header.Set(header, value)
			h.ServeHTTP(w, r)
			return fmt.Sprintf("%d %s %s %.3s", w.Code, w.Header().Get("Retry-After"), w.Header().Get("RateLimit"), w.Body)
		}
		const forwarded = "X-Forwarded-For"
		check.Equal(t, "the first", get("http://A.test:80/login", forwarded, "2001:db8::1"), `200  "address";a=1;w=1800;r=1;t=1800 `)
		get("http://a.test//%6cogin/", forwarded, "2001:db8::2")
		check.Equal(t, "the third", get("http://a.test/login", forwarded, "2001:db8::3"), `429 1800 "address";a=0;w=1800;r=0;t=1800 Too`)
		check.Equal(t, "exempt", get("http://a.test/login", forwarded, "10.0.0.1"), "200   ")
		get("/?user=ann", "X-Tokens", "90")
		check.Equal(t, "settled", get("/?user=ann", "X-Tokens", "90"), `200  "tokens";a=9;w=3276;r=9;t=3276 ann`)
		check.Equal(t, "a bad cost", get("/?user=ann", "X-Tokens", "many"), "400   Bad")
		check.Equal(t, "hidden dots", get("/slow/..%2Fhealthz", "A", "b")+get("/slow/%2e%2e", "A", "b"), "400   Bad400   Bad")
		go get("/slow", "A", "b")
		synctest.Wait()
		check.Equal(t, "beside a slow one", get("/slow?user=bob", "A", "b"), "429 1  Too")
		time.Sleep(2 * time.Second)
		check.Equal(t, "after it", get("/slow", "A", "b"), "200   ")
		check.Is(t, check.Error(pawlhttp.NewRules(s, pawlhttp.KeyByHeader("A"))), pawl.ErrInvalid, "keys")
	})
}
