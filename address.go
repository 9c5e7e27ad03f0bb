package pawl

import "net/netip"

var nat64 = netip.MustParsePrefix("64:ff9b::/47")

// AddressKey returns the key for a client's IP address, as the HTTP and gRPC adapters make it. One limit can so serve both.
//
// An IPv4 address is its own key. An IPv6 address gives its /56 network, such as "2001:db8::/56", because a household
// commonly has one, and can vary the rest at will.
func AddressKey(addr netip.Addr) string { return NetworkKey(addr, 32, 56) }

// NetworkKey returns the key for the network of an address, which has so many bits under each version of IP.
//
// An IPv4 address counts as one also when it is written as IPv6 or has come through NAT64.
// A network of one address is written as that address. The zero Addr gives "unknown".
func NetworkKey(addr netip.Addr, ipv4Bits, ipv6Bits int) string {
	addr = addr.Unmap().WithZone("")
	// Translators use 64:ff9b::/96, or a /96 of their own in 64:ff9b:1::/48. Under a shorter prefix, the IPv4 address would lie elsewhere.
	if b := addr.As16(); nat64.Contains(addr) && [4]byte(b[8:12]) == [4]byte{} && b[12] != 0 {
		addr = netip.AddrFrom4([4]byte(b[12:]))
	}
	bits := ipv6Bits
	if addr.Is4() {
		bits = ipv4Bits
	}
	switch {
	case !addr.IsValid():
		return "unknown"
	case bits >= addr.BitLen():
		return addr.String()
	}
	return netip.PrefixFrom(addr, max(bits, 0)).Masked().String()
}
