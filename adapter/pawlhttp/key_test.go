package pawlhttp_test

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/internal/testkit/check"
)

const xff = "X-Forwarded-For"

func TestPeerHasOneKeyHoweverItIsSpelt(t *testing.T) {
	for key, peers := range map[string][]string{
		"192.0.2.1":           {"192.0.2.1:80", "192.0.2.1", "[::ffff:192.0.2.1]:9", "[::ffff:c000:201]:9", "::ffff:192.0.2.1", "[192.0.2.1]:9"},
		"192.0.2.2":           {"192.0.2.2:80", "[::ffff:192.0.2.2]:9"},
		"2001:db8:0:100::/56": {"[2001:db8:0:100::1]:80", "[2001:DB8:0:1ff:ffff::2%eth0]:9", "2001:db8:0:101::3"},
		"2001:db8:0:200::/56": {"[2001:db8:0:200::1]:80"},
		"unknown":             {"", "@", "pipe", ":", "[", "[]:80", "192.0.2.01:80", "example.com:80", "\xff\n"},
	} {
		for _, peer := range peers {
			check.Equal(t, peer, keyOf(request(peer, xff, "198.51.100.7")), key)
		}
	}
}

func TestForwardedAddressIsReadOnlyFromTrustedHops(t *testing.T) {
	trust := pawlhttp.TrustProxies(" 10.0.0.0/8, 2001:DB8::1 ", "::ffff:172.16.0.0/108\n")
	for _, c := range []struct {
		peer  string
		lines []string
		want  string
	}{
		{"192.0.2.1:1", []string{"198.51.100.7"}, "192.0.2.1"},
		{"[2001:db8::2]:1", []string{"198.51.100.7"}, "2001:db8::/56"},
		{"[2001:db8::1]:1", []string{"198.51.100.7"}, "198.51.100.7"},
		{"[::ffff:10.0.0.1]:1", []string{"198.51.100.7"}, "198.51.100.7"},
		{"172.16.0.1:1", []string{"198.51.100.7:4711"}, "198.51.100.7"},
		{"10.0.0.1:1", nil, "10.0.0.1"},
		{"10.0.0.1:1", []string{"203.0.113.9, 198.51.100.7 ,, ::ffff:10.0.0.2,"}, "198.51.100.7"},
		{"10.0.0.1:1", []string{"203.0.113.9", "198.51.100.7", "10.0.0.2"}, "198.51.100.7"},
		{"10.0.0.1:1", []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		{"10.0.0.1:1", []string{"[2001:db8:1::5]:9"}, "2001:db8:1::/56"},
		{"10.0.0.1:1", []string{"203.0.113.9, nonsense, 10.0.0.2"}, "10.0.0.2"},
		{"10.0.0.1:1", []string{strings.Repeat("x,", 1<<19)}, "10.0.0.1"},
	} {
		r := request(c.peer, "X-Real-IP", "203.0.113.1", "Forwarded", "for=203.0.113.1")
		r.Header[xff] = c.lines
		check.Equal(t, c.peer+" "+c.want, keyOf(r, trust), c.want)
	}
}

func TestProxyHeaderReplacesXForwardedFor(t *testing.T) {
	for _, c := range [][3]string{
		{"x-real-ip", "198.51.100.7", "198.51.100.7"},
		{"forwarded", `for=203.0.113.9, proto=https;For="[2001:db8::7]:4711", for=10.0.0.2`, "2001:db8::/56"},
		{"forwarded", `for=203.0.113.9, for=_hidden`, "10.0.0.1"},
		{"forwarded", `for=198.51.100.7;host="a,for=203.0.113.9;b=c"`, "10.0.0.1"},
		{"forwarded", `for=198.51.100.7;host="a,for=203.0.113.9;b=\"c"`, "10.0.0.1"},
		{"forwarded", `for=198.51.100.7;for=203.0.113.9`, "10.0.0.1"},
	} {
		r := request("10.0.0.1:1", c[0], c[1], xff, "203.0.113.1")
		check.Equal(t, c[1], keyOf(r, pawlhttp.ProxyHeader(c[0]), pawlhttp.TrustProxies("10.0.0.0/8")), c[2])
	}
}

func TestUnixPeerIsTrustedOnlyByName(t *testing.T) {
	plain := request("@", xff, "198.51.100.7")
	r := plain.WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.UnixAddr{}))
	check.Equal(t, "named", keyOf(r, pawlhttp.TrustProxies("Unix")), "198.51.100.7")
	check.Equal(t, "not named", keyOf(r, pawlhttp.TrustProxies("0.0.0.0/0")), "unknown")
	check.Equal(t, "not a socket", keyOf(plain, pawlhttp.TrustProxies("unix")), "unknown")
}

func TestHeaderKeyCannotPoseAsAnAddress(t *testing.T) {
	for value, want := range map[string]string{
		"ann": "ann", "": "address:192.0.2.1", "192.0.2.2": "192.0.2.2", "address:192.0.2.2": "address:192.0.2.1",
	} {
		check.Equal(t, value, keyOf(request("192.0.2.1:1", "X-Api-Key", value), pawlhttp.KeyByHeader(" x-api-key")), want)
	}
	check.Equal(t, "spaces", keyOf(request("", "Key", " ann "), pawlhttp.KeyByHeader("key")), "ann")
	check.Equal(t, "host", keyOf(request(""), pawlhttp.KeyByHeader("host")), "example.com")
}

func TestKeyByIsGivenTheClientsAddress(t *testing.T) {
	byPath := pawlhttp.KeyBy(func(r *http.Request, address string) string { return address + r.URL.Path })
	check.Equal(t, "key", keyOf(request("10.0.0.1:1", xff, "198.51.100.7"), byPath, pawlhttp.TrustProxies("10.0.0.1")), "198.51.100.7/")
}

func TestHugeKeysAreLimitedInBoundedMemory(t *testing.T) {
	check.NeedsFullSize(t)
	h := limited(keyed("1/h"), pawlhttp.KeyByHeader("Key"))
	huge, before := strings.Repeat("k", 1<<20), check.Heap()
	for i := range 100 {
		check.Equal(t, "status", get(h, "Key", huge+strconv.Itoa(i)).Code, http.StatusNoContent)
	}
	if grown := check.Heap() - before; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	check.Equal(t, "again", get(h, "Key", huge+"0").Code, http.StatusTooManyRequests)
}

// FuzzForwarded has a client write what it likes before the address that the proxy adds.
func FuzzForwarded(f *testing.F) {
	f.Add("10.0.0.1:1", "203.0.113.9, 10.0.0.2")
	f.Add("[::1", `for="[`)
	f.Fuzz(func(t *testing.T, peer, forged string) {
		trust := pawlhttp.TrustProxies("10.0.0.0/8")
		for header, added := range map[string]string{xff: ", 198.51.100.7", "Forwarded": ", for=198.51.100.7"} {
			check.Equal(t, header, keyOf(request("10.0.0.1:1", header, forged+added), trust, pawlhttp.ProxyHeader(header)), "198.51.100.7")
			key := keyOf(request(peer, header, forged), trust, pawlhttp.ProxyHeader(header))
			addr, _ := netip.ParseAddr(key)
			network, _ := netip.ParsePrefix(key)
			if key != "unknown" && !addr.Is4() && (network.Bits() != 56 || network.Masked().String() != key) {
				t.Errorf("the key is %q", key)
			}
		}
	})
}

func TestPortWithoutBracketsIsDropped(t *testing.T) {
	for _, c := range []struct{ header, value, want string }{
		{"CloudFront-Viewer-Address", "2001:db8:1:2::6:46532", "2001:db8:1::/56"},
		{"CloudFront-Viewer-Address", "2001::4:5:6:7:8:443", "2001::/56"},
		{"CloudFront-Viewer-Address", "198.51.100.7:443", "198.51.100.7"},
		{"X-Forwarded-For", "2001:db8:1:2:3:4:5:6:443", "2001:db8:1::/56"},
		{"X-Forwarded-For", "2001:db8:1:2::6:99999", "10.0.0.1"},
		{"X-Forwarded-For", "64:ff9b::c633:6407", "198.51.100.7"},
	} {
		check.Equal(t, c.value, keyOf(request("10.0.0.1:1", c.header, c.value), pawlhttp.TrustProxies("10.0.0.1"), pawlhttp.ProxyHeader(c.header)), c.want)
	}
}
