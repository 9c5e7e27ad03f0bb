package pawl

import "net/netip"

var nat64 = netip.MustParsePrefix("64:ff9b::/47")

// AddressKey returns the key for a client's IP address, as the HTTP and gRPC adapters make it. One limit can so serve both.
//
// An IPv4 address is its own key, also when it is written as IPv6 or has come through NAT64.
// An IPv6 address gives its /64 network, such as "2001:db8::/64", because a subscriber can vary the rest at will. The zero Addr gives "unknown".
func AddressKey(addr netip.Addr) string {
	const subscriberBits = 64
	addr = addr.Unmap()
	switch {
	case !addr.IsValid():
		return "unknown"
	case addr.Is4():
		return addr.String()
	}
	// Translators use 64:ff9b::/96, or a /96 of their own in 64:ff9b:1::/48. Under a shorter prefix, the IPv4 address would lie elsewhere.
	if b := addr.As16(); nat64.Contains(addr.WithZone("")) && [4]byte(b[8:12]) == [4]byte{} && b[12] != 0 {
		return netip.AddrFrom4([4]byte(b[12:])).String()
	}
	return netip.PrefixFrom(addr, subscriberBits).Masked().String()
}
