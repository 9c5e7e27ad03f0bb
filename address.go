package pawl

import "net/netip"

// AddressKey returns the key for a client's IP address, as the HTTP and gRPC adapters make it. One limit can so serve both.
//
// An IPv4 address is its own key, also when it is written as IPv6. An IPv6 address gives its /64 network, such as "2001:db8::/64",
// because a subscriber can vary the rest at will. The zero Addr gives "unknown".
func AddressKey(addr netip.Addr) string {
	const subscriberBits = 64
	addr = addr.Unmap()
	switch {
	case !addr.IsValid():
		return "unknown"
	case addr.Is4():
		return addr.String()
	}
	return netip.PrefixFrom(addr, subscriberBits).Masked().String()
}
