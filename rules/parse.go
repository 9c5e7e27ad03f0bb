package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/pawl/pawl"
)

const (
	maxFile = 4 << 20
	// maxValues bounds what aliases can make of a small file.
	maxValues = 1 << 20
	maxMerges = 16
)

// ReadFile is [Parse] for a file. Its error begins with the path.
func ReadFile(path string) (Config, error) {
	data, err := readFile(path)
	if err != nil {
		return Config{}, err
	}
	c, err := Parse(data)
	return c, inFile(path, err)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // It was only read.
	return io.ReadAll(io.LimitReader(file, maxFile+1))
}

func inFile(path string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Parse reads and validates rules in YAML, and so in JSON, of up to 4 MiB. The fields are those of [Config], in any case, as in in_flight.
// A list of one may be written as that one. An unknown field is a fault. The error has the line, and wraps [pawl.ErrInvalid].
func Parse(data []byte) (c Config, err error) {
	if len(data) > maxFile {
		return c, faultf("the file has over %d MiB, want it split, or its lists made ranges or wildcards", maxFile>>20)
	}
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(forDecoder(data)))
	for {
		var next yaml.Node
		err = decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
			return c, syntaxFault(err)
		case len(next.Content) == 0 || isNull(next.Content[0]):
		case document.Content != nil:
			return c, faultf("line %d: a second document begins, want all limits in one list", next.Line)
		default:
			document = next
		}
	}
	if document.Content == nil {
		return c, faultf(`line 1: the file is empty, want "limits: []" if there are to be none`)
	}
	p := new(parser)
	c = p.config(document.Content[0])
	if p.err == nil {
		_, p.err = compile(&c)
	}
	if p.err != nil {
		return Config{}, p.err
	}
	return c, nil
}

var (
	laterVersion = regexp.MustCompile(`(?m)^(\x{FEFF}?%YAML[ \t]+1\.)2`)
	// jsonEscapes matches an escaped backslash too, so that its second half begins no escape.
	jsonEscapes = regexp.MustCompile(`(?i)\\\\|\\ud[89ab]..\\ud[c-f]..`)
)

// forDecoder rewrites, within their lines, the two things that are valid and that the decoder refuses:
// a directive for YAML 1.2, and a character that JSON escapes as a surrogate pair.
func forDecoder(data []byte) []byte {
	if !json.Valid(bytes.TrimPrefix(data, []byte("\uFEFF"))) {
		return laterVersion.ReplaceAll(data, []byte("${1}1"))
	}
	return jsonEscapes.ReplaceAllFunc(data, func(escape []byte) []byte {
		var character string
		if len(escape) == len(`\\`) || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}

func syntaxFault(err error) error {
	problem, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return faultf("this is not YAML: %v", err)
	}
	return faultf("line %d: this is not YAML: %s; indent with spaces, and quote a value that begins with * or has a colon before a space",
		max(problem.Mark.Line, 1), problem.Message)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// parser keeps its first error. After that, it finds every value empty.
type parser struct {
	err error
	// values counts those that have been read, and size their bytes.
	values, size int
}

func (p *parser) fail(n *yaml.Node, format string, args ...any) {
	if p.err == nil {
		p.err = faultf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
	}
}

// open follows an alias.
func (p *parser) open(n *yaml.Node) *yaml.Node {
	at := n
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	p.values, p.size = p.values+1, p.size+len(n.Value)
	if p.values > maxValues || p.size > 4*maxFile {
		p.fail(at, "with their aliases written out, the rules have over %d values or %d MiB, want fewer", maxValues, 4*maxFile>>20)
	}
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.ShortTag(), "!!") {
		p.fail(at, "%.40q is a tag to YAML, want it in quotes, or unless for what is to be left out", n.Tag)
	}
	if p.err != nil {
		return &yaml.Node{Kind: yaml.SequenceNode}
	}
	return n
}

type field struct {
	name       string
	key, value *yaml.Node
}

// fields returns those of a mapping, with the ones that "<<" merges in.
func (p *parser) fields(n *yaml.Node, what string, depth int) (all []field) {
	n = p.open(n)
	if n.Kind != yaml.MappingNode || depth > maxMerges {
		p.fail(n, "%s is not a mapping, want one of the form {name: value}, with a space after each colon", what)
		return nil
	}
	var merged []field
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch name := p.text(pair[0], "a field's name"); {
		case name == "<<":
			for _, source := range p.list(pair[1]) {
				merged = append(merged, p.fields(source, "what << merges", depth+1)...)
			}
		case seen[name]:
			p.fail(pair[0], "%s has %.40q twice, want it once, or a \"- \" before a new item", what, name)
		default:
			seen[name], all = true, append(all, field{name, pair[0], pair[1]})
		}
	}
	for _, f := range merged {
		if !seen[f.name] {
			seen[f.name], all = true, append(all, f)
		}
	}
	return all
}

var (
	separators  = strings.NewReplacer("_", "", "-", "", " ", "")
	underscores = strings.NewReplacer("inflight", "in_flight", "ipv6prefix", "ipv6_prefix")
)

// record calls the reader of each field of a mapping.
func (p *parser) record(n *yaml.Node, what string, o *origin, readers map[string]func(*yaml.Node)) {
	o.line, o.fields = n.Line, map[string]int{}
	for _, f := range p.fields(n, what, 0) {
		name := underscores.Replace(strings.ToLower(separators.Replace(f.name)))
		switch read := readers[name]; {
		case read == nil:
			p.fail(f.key, "%s has no field %.40q, want one of %s", what, f.name, strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
		case o.fields[name] != 0:
			p.fail(f.key, "%s has %q twice, want it once", what, name)
		case isNull(p.open(f.value)):
			p.fail(f.key, "%s has no value, want one or the field taken out", name)
		default:
			o.fields[name] = f.key.Line
			read(f.value)
		}
	}
}

func (p *parser) list(n *yaml.Node) []*yaml.Node {
	n = p.open(n)
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

func (p *parser) text(n *yaml.Node, what string) string {
	n = p.open(n)
	if n.Kind != yaml.ScalarNode || isNull(n) {
		p.fail(n, "%s is empty, a list or a mapping, want one value, in quotes if it has brackets or is to be empty", what)
	}
	return strings.TrimSpace(n.Value)
}

func (p *parser) texts(n *yaml.Node, what string) (texts []string) {
	for _, item := range p.list(n) {
		texts = append(texts, p.text(item, what))
	}
	return texts
}

func (p *parser) config(n *yaml.Node) (c Config) {
	p.record(n, "the file", &c.origin, map[string]func(*yaml.Node){
		"exempt":      func(n *yaml.Node) { c.Exempt = p.conditions(n, "exempt") },
		"ipv6_prefix": func(n *yaml.Node) { c.IPv6Prefix = p.count(n, "ipv6_prefix") },
		"limits": func(n *yaml.Node) {
			for _, item := range p.list(n) {
				c.Limits = append(c.Limits, p.limit(item))
			}
		},
	})
	if c.fields["limits"] == 0 {
		p.fail(n, `the file has no limits, want "limits: []" if there are to be none`)
	}
	return c
}

func (p *parser) limit(n *yaml.Node) (l Limit) {
	p.record(n, "a limit", &l.origin, map[string]func(*yaml.Node){
		"name":      func(n *yaml.Node) { l.Name = p.text(n, "name") },
		"when":      func(n *yaml.Node) { l.When = p.when(n) },
		"unless":    func(n *yaml.Node) { l.Unless = p.conditions(n, "unless") },
		"key":       func(n *yaml.Node) { l.Key = p.texts(n, "an attribute of key") },
		"cost":      func(n *yaml.Node) { l.Cost = p.text(n, "cost") },
		"policy":    func(n *yaml.Node) { l.Policy = p.policy(n, &l.origin) },
		"in_flight": func(n *yaml.Node) { l.InFlight = p.count(n, "in_flight") },
		"shadow":    func(n *yaml.Node) { l.Shadow = p.flag(n, "shadow") },
		"overrides": func(n *yaml.Node) {
			for _, item := range p.list(n) {
				l.Overrides = append(l.Overrides, p.override(item))
			}
		},
	})
	return l
}

func (p *parser) override(n *yaml.Node) (o Override) {
	p.record(n, "an override", &o.origin, map[string]func(*yaml.Node){
		"when":      func(n *yaml.Node) { o.When = p.when(n) },
		"policy":    func(n *yaml.Node) { o.Policy = p.policy(n, &o.origin) },
		"in_flight": func(n *yaml.Node) { o.InFlight = p.count(n, "in_flight") },
		"until":     func(n *yaml.Node) { o.Until = p.time(n, "until") },
	})
	return o
}

func (p *parser) when(n *yaml.Node) []Condition {
	conditions := p.conditions(n, "when")
	if conditions == nil {
		p.fail(n, "when is an empty list, want a condition or the field taken out")
	}
	return conditions
}

func (p *parser) conditions(n *yaml.Node, what string) (all []Condition) {
	for _, item := range p.list(n) {
		c := Condition{}
		for _, f := range p.fields(item, what, 0) {
			c[f.name] = p.texts(f.value, fmt.Sprintf("a pattern for %.40q", f.name))
		}
		all = append(all, c)
	}
	return all
}

func (p *parser) policy(n *yaml.Node, o *origin) pawl.Policy {
	o.policyText = p.text(n, "policy")
	policy, err := pawl.ParsePolicy(o.policyText)
	if err != nil {
		p.fail(n, "%v", err)
	}
	return policy
}

func (p *parser) count(n *yaml.Node, what string) int {
	text := p.text(n, what)
	count, err := strconv.Atoi(strings.ReplaceAll(strings.TrimPrefix(text, "/"), "_", ""))
	if err != nil || count < 1 {
		p.fail(n, "%s is %.40q, want a whole number from 1 on", what, text)
	}
	return count
}

// time takes RFC 3339, also with spaces, without seconds, or with UTC for Z. Without a zone, nodes would disagree.
func (p *parser) time(n *yaml.Node, what string) time.Time {
	text := p.text(n, what)
	date, clock, _ := strings.Cut(strings.NewReplacer("UTC", "Z", "T", " ").Replace(strings.ToUpper(text)), " ")
	compact := date + "T" + strings.ReplaceAll(clock, " ", "")
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, compact); err == nil && !t.IsZero() {
			return t
		}
	}
	p.fail(n, "%s is %.40q, want a date, a time and a zone, as in 2027-03-01T12:00:00Z", what, text)
	return time.Time{}
}

func (p *parser) flag(n *yaml.Node, what string) bool {
	text := strings.ToLower(p.text(n, what))
	at := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, text)
	if at < 0 {
		p.fail(n, "%s is %.40q, want true or false", what, text)
	}
	return at%2 == 1
}
