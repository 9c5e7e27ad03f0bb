package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// pattern is one of those that Condition describes.
type pattern struct {
	text string
	// network is valid for an address or a range. pieces is the text between the stars, or nil if there is none.
	network netip.Prefix
	pieces  []string
}

// mappedBits begin an IPv4 address that is written as IPv6.
const mappedBits = 96

func parsePattern(k kind, text string) (p pattern, err error) {
	text = strings.TrimSpace(text)
	start, _, isRange := strings.Cut(text, "/")
	switch addr, err := netip.ParseAddr(start); {
	case k == pathKind:
	case err == nil && !isRange:
		addr = addr.Unmap()
		return pattern{text: text, network: netip.PrefixFrom(addr, addr.BitLen())}, nil
	case err == nil || isRange && k == clientKind:
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return p, fmt.Errorf("%.60q is not a range of addresses, want one such as 10.0.0.0/8", text)
		}
		if network.Addr().Is4In6() && network.Bits() >= mappedBits {
			network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
		}
		return pattern{text: text, network: network.Masked()}, nil
	}
	p.text = text
	if k != pathKind || !strings.HasPrefix(text, "*") {
		p.text = k.clean(text)
	}
	if strings.Contains(p.text, "*") {
		p.pieces = strings.Split(p.text, "*")
	} else if k == pathKind {
		p.text = withoutFinalSlash(p.text)
	}
	return p, nil
}

func (p *pattern) matches(k kind, v *value) bool {
	switch {
	case p.network.IsValid():
		return p.network.Contains(v.address())
	case p.pieces == nil:
		return exactForm(k, v) == p.text
	}
	return p.matchesStars(v.text) || k == pathKind && p.matchesStars(withoutFinalSlash(v.text))
}

func exactForm(k kind, v *value) string {
	if k == pathKind {
		return withoutFinalSlash(v.text)
	}
	return v.text
}

// matchesStars takes each piece at its first place, which never has to be undone.
func (p *pattern) matchesStars(text string) bool {
	rest, ok := strings.CutPrefix(text, p.pieces[0])
	for _, piece := range p.pieces[1 : len(p.pieces)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, piece)
		}
	}
	return ok && text != "" && strings.HasSuffix(rest, p.pieces[len(p.pieces)-1])
}

// index finds, among many patterns, the few that a value may match. Each has a number.
type index struct {
	exact map[string][]int32
	// A pattern with stars is found by the text before the first, or after the last if that is longer.
	prefixes, suffixes trie
	networks           map[netip.Prefix][]int32
	lengths            []int
}

func (x *index) add(p *pattern, number int32) {
	if x.exact == nil {
		x.exact, x.networks = map[string][]int32{}, map[netip.Prefix][]int32{}
	}
	switch last := len(p.pieces) - 1; {
	case p.network.IsValid():
		x.networks[p.network] = append(x.networks[p.network], number)
		if !slices.Contains(x.lengths, p.network.Bits()) {
			x.lengths = append(x.lengths, p.network.Bits())
		}
	case p.pieces == nil:
		x.exact[p.text] = append(x.exact[p.text], number)
	case len(p.pieces[0]) >= len(p.pieces[last]):
		x.prefixes.add(p.pieces[0], forwards, number)
	default:
		x.suffixes.add(p.pieces[last], backwards, number)
	}
}

func (x *index) appendCandidates(numbers []int32, k kind, v *value) []int32 {
	exact := exactForm(k, v)
	if found := x.exact[exact]; found != nil {
		numbers = append(numbers, found...)
	}
	numbers = x.prefixes.appendAlong(numbers, v.text, forwards)
	numbers = x.suffixes.appendAlong(numbers, v.text, backwards)
	if len(exact) != len(v.text) {
		numbers = x.suffixes.appendAlong(numbers, exact, backwards)
	}
	for _, bits := range x.lengths {
		if addr := v.address(); addr.IsValid() && bits <= addr.BitLen() {
			numbers = append(numbers, x.networks[netip.PrefixFrom(addr, bits).Masked()]...)
		}
	}
	return numbers
}

// trie has numbers under the starts of a text, or its ends. A node stands for all the bytes that those below it have in common.
type trie struct {
	label    string
	numbers  []int32
	children []*trie
	// firsts has the byte by which each child is reached.
	firsts string
}

type direction bool

const forwards, backwards direction = false, true

// cut parts a text after n bytes, counted in the direction.
func (d direction) cut(text string, n int) (head, rest string) {
	if d == backwards {
		return text[len(text)-n:], text[:len(text)-n]
	}
	return text[:n], text[n:]
}

func (d direction) at(text string, i int) byte {
	if d == backwards {
		return text[len(text)-1-i]
	}
	return text[i]
}

func (t *trie) add(text string, d direction, number int32) {
	for text != "" {
		first, _ := d.cut(text, 1)
		i := strings.IndexByte(t.firsts, first[0])
		if i < 0 {
			i, t.firsts, t.children = len(t.firsts), t.firsts+first, append(t.children, &trie{label: text})
		}
		child, common := t.children[i], 0
		for common < min(len(text), len(child.label)) && d.at(text, common) == d.at(child.label, common) {
			common++
		}
		if common < len(child.label) {
			parent := &trie{children: []*trie{child}}
			parent.label, child.label = d.cut(child.label, common)
			parent.firsts, _ = d.cut(child.label, 1)
			t.children[i] = parent
		}
		_, text = d.cut(text, common)
		t = t.children[i]
	}
	t.numbers = append(t.numbers, number)
}

func (t *trie) appendAlong(numbers []int32, text string, d direction) []int32 {
	for {
		if t.numbers != nil {
			numbers = append(numbers, t.numbers...)
		}
		if text == "" || t.children == nil {
			return numbers
		}
		i := strings.IndexByte(t.firsts, d.at(text, 0))
		if i < 0 || len(text) < len(t.children[i].label) {
			return numbers
		}
		t = t.children[i]
		var head string
		head, text = d.cut(text, len(t.label))
		if head != t.label {
			return numbers
		}
	}
}
