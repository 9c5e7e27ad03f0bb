package pawl_test

import (
	"net/netip"
	"testing"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
)

func TestAddressKeyIsOneForEachSubscriber(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1":              "192.0.2.1",
		"::ffff:192.0.2.1":       "192.0.2.1",
		"2001:DB8:0:1:a:b:c:d":   "2001:db8::/56",
		"2001:db8:0:1::1":        "2001:db8::/56",
		"2001:db8:0:200::1":      "2001:db8:0:200::/56",
		"64:ff9b::192.0.2.1":     "192.0.2.1",
		"64:ff9b:1:7::192.0.2.2": "192.0.2.2",
		"64:ff9b:1:c000:2:100::": "64:ff9b:1:c000::/56",
		"fe80::1%eth0":           "fe80::/56",
	} {
		check.Equal(t, address, pawl.AddressKey(netip.MustParseAddr(address)), want)
	}
	check.Equal(t, "no address", pawl.AddressKey(netip.Addr{}), "unknown")
}
