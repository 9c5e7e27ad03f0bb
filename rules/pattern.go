package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// pattern is one of those that Condition describes.
type pattern struct {
	// network is valid for an address or a range.
	network netip.Prefix
	// lead is the whole numbers, such as "10.1.", with which every IPv4 address in it begins.
	lead string
	// The two are compared with the fields of a reading that have their names.
	text, loose glob
	// isTidy is set if the two are the same.
	isTidy bool
}

// glob is text in which a star stands for any.
type glob struct {
	whole string
	// pieces is the text between the stars, or nil if there is none.
	pieces []string
}

func newGlob(text string) glob {
	if strings.Contains(text, "*") {
		return glob{text, strings.Split(text, "*")}
	}
	return glob{whole: text}
}

// certainty is whether a request meets something under none of its readings, some, or all.
type certainty uint8

const (
	no certainty = iota
	maybe
	surely
)

// mappedBits begin an IPv4 address that is written as IPv6.
const mappedBits = 96

func parsePattern(a *attribute, text string) (p pattern, err error) {
	k := a.kind
	text = strings.TrimSpace(text)
	start, _, isRange := strings.Cut(text, "/")
	switch addr, err := netip.ParseAddr(strings.Trim(start, "[]")); {
	case k == pathKind:
	case err == nil && !isRange:
		addr = addr.Unmap()
		return networkPattern(text, netip.PrefixFrom(addr, addr.BitLen())), nil
	case err == nil || isRange && k == clientKind:
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return p, fmt.Errorf("%.60q is not a range of addresses, want one such as 10.0.0.0/8", text)
		}
		if network.Addr().Is4In6() && network.Bits() >= mappedBits {
			network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
		}
		return networkPattern(text, network.Masked()), nil
	}
	if k == pathKind && !strings.HasPrefix(text, "*") {
		text = cleanPath(text)
	}
	own := a.read(text)
	if k == pathKind {
		own.loose = withoutFinalSlash(own.loose)
	}
	return pattern{text: newGlob(own.text), loose: newGlob(own.loose), isTidy: own.text == own.loose}, nil
}

func networkPattern(text string, network netip.Prefix) pattern {
	p := pattern{loose: glob{whole: text}, network: network}
	if network.Addr().Is4() {
		p.lead = strings.Join(strings.SplitAfter(network.Addr().String(), ".")[:network.Bits()/8], "")
	}
	return p
}

// withSchemes adds a pattern for each, such as "ApiKey*", that may be the start of a scheme of credentials as well as of a bare secret.
// Only the former is read in any case.
func (a *attribute) withSchemes(patterns []string) []string {
	all := slices.Clip(patterns)
	for _, text := range patterns {
		text = strings.TrimSpace(text)
		if scheme := text + " *"; a.kind == plainKind && strings.HasSuffix(text, "*") && !strings.Contains(text, " ") && a.read(scheme).loose != scheme {
			all = append(all, scheme)
		}
	}
	return all
}

// match is maybe if only a router that forgives the spelling would agree.
func (p *pattern) match(k kind, r *reading) certainty {
	if p.network.IsValid() {
		// Without a colon, an address has one spelling. Most are then told apart without being parsed.
		if (strings.HasPrefix(r.text, p.lead) || strings.IndexByte(r.text, ':') >= 0) && p.network.Contains(r.address()) {
			return surely
		}
		return no
	}
	bare := r.loose
	if k == pathKind {
		bare = withoutFinalSlash(bare)
	}
	switch matches := p.loose.matches(bare); {
	case !matches && (len(bare) == len(r.loose) || !p.loose.matches(r.loose)):
		return no
	case !matches: // Only the final slash makes it match, and a router may drop that.
	case r.text == r.loose && (k != pathKind || p.isTidy && len(bare) == len(r.text)), p.text.matches(r.text):
		// Only a path has no spelling that is right whatever the pattern's.
		return surely
	}
	return maybe
}

// matches takes each piece at its first place, which never has to be undone.
func (g *glob) matches(text string) bool {
	if g.pieces == nil {
		return text == g.whole
	}
	rest, ok := strings.CutPrefix(text, g.pieces[0])
	if len(g.pieces) == 2 && g.pieces[1] == "" {
		return ok && text != ""
	}
	for _, piece := range g.pieces[1 : len(g.pieces)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, piece)
		}
	}
	return ok && text != "" && strings.HasSuffix(rest, g.pieces[len(g.pieces)-1])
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
	pieces := p.loose.pieces
	switch last := len(pieces) - 1; {
	case p.network.IsValid():
		x.networks[p.network] = append(x.networks[p.network], number)
		if !slices.Contains(x.lengths, p.network.Bits()) {
			x.lengths = append(x.lengths, p.network.Bits())
		}
	case pieces == nil:
		x.exact[p.loose.whole] = append(x.exact[p.loose.whole], number)
	case len(pieces[0]) >= len(pieces[last]):
		x.prefixes.add(pieces[0], forwards, number)
	default:
		x.suffixes.add(pieces[last], backwards, number)
	}
}

func (x *index) appendCandidates(numbers []int32, k kind, r *reading) []int32 {
	exact := r.loose
	if k == pathKind {
		exact = withoutFinalSlash(exact)
	}
	if found := x.exact[exact]; found != nil {
		numbers = append(numbers, found...)
	}
	numbers = x.prefixes.appendAlong(numbers, r.loose, forwards)
	numbers = x.suffixes.appendAlong(numbers, r.loose, backwards)
	if len(exact) != len(r.loose) {
		numbers = x.suffixes.appendAlong(numbers, exact, backwards)
	}
	for _, bits := range x.lengths {
		if addr := r.address(); addr.IsValid() && bits <= addr.BitLen() {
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
	if len(t.numbers) == 0 || t.numbers[len(t.numbers)-1] != number { // A condition may have thousands of patterns that begin alike.
		t.numbers = append(t.numbers, number)
	}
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
