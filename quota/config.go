package quota

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/limiter"
	"github.com/pawl/pawl/internal/policy"
)

const (
	maxTiers = 64
	maxName  = 128
)

// Tier is a class of accounts.
type Tier struct {
	// Name has up to 128 bytes. Its case and the spaces around it do not matter.
	Name string
	// Allowance is each account's own limit: a GCRA, TokenBucket, IntervalBucket, FixedWindow, CalendarWindow or Unlimited.
	// The zero Policy gives none, so that accounts spend credit alone.
	Allowance pawl.Policy
	// Headroom is how much of the shared capacity's burst the tier must leave for tiers with less headroom.
	// Give the highest tier 0.
	Headroom int64
}

// Config configures a [Quota].
type Config struct {
	// Tiers has 1 to 64 tiers.
	Tiers []Tier
	// Default names the tier of an account that has not been moved. It may be empty if there is only one.
	Default string
	// Shared limits all accounts together. It is a policy of the kinds that an Allowance can be, or zero for no limit.
	Shared pawl.Policy
	// Store keeps the accounts. The default is Memory(1<<24).
	Store Store
}

func cleanName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func (c Config) names() (names []string) {
	for _, tier := range c.Tiers {
		names = append(names, tier.Name)
	}
	return names
}

func (c *Config) headroom(name string) int64 {
	if i := slices.IndexFunc(c.Tiers, func(t Tier) bool { return t.Name == name }); i >= 0 {
		return c.Tiers[i].Headroom
	}
	return 0
}

// clean returns a checked copy with its names and defaults in their one form.
func (c Config) clean() (Config, error) {
	if len(c.Tiers) < 1 || len(c.Tiers) > maxTiers {
		return c, fmt.Errorf("%w quota: it has %d tiers, want 1 to %d", pawl.ErrInvalid, len(c.Tiers), maxTiers)
	}
	if c.Shared == (pawl.Policy{}) {
		c.Shared = pawl.Unlimited()
	}
	if err := checkPolicy(c.Shared); err != nil {
		return c, fmt.Errorf("quota: Shared: %w", err)
	}
	c.Tiers = slices.Clone(c.Tiers)
	for i := range c.Tiers {
		tier := &c.Tiers[i]
		tier.Name = cleanName(tier.Name)
		if err := tier.check(c.names()[:i], c.Shared); err != nil {
			return c, fmt.Errorf("quota: tier %.40q: %w", tier.Name, err)
		}
	}
	c.Default = cleanName(c.Default)
	if c.Default == "" && len(c.Tiers) == 1 {
		c.Default = c.Tiers[0].Name
	}
	if !slices.Contains(c.names(), c.Default) {
		return c, fmt.Errorf("%w Default: %w", pawl.ErrInvalid, unknownTier(c.Default, c.names()))
	}
	return c, nil
}

func (t *Tier) check(earlier []string, shared pawl.Policy) error {
	switch capacity := shared.Limit(); {
	case t.Name == "" || len(t.Name) > maxName || slices.Contains(earlier, t.Name):
		return fmt.Errorf("%w name: want 1 to %d bytes that no other tier has", pawl.ErrInvalid, maxName)
	case t.Headroom != 0 && shared == pawl.Unlimited():
		return fmt.Errorf("%w Headroom: it means nothing without a Shared limit", pawl.ErrInvalid)
	case t.Headroom < 0 || t.Headroom >= capacity:
		return fmt.Errorf("%w Headroom: it is %d, want at least 0 and less than the shared burst of %d", pawl.ErrInvalid, t.Headroom, capacity)
	case t.Allowance != pawl.Policy{}:
		return checkPolicy(t.Allowance)
	}
	return nil
}

func checkPolicy(p pawl.Policy) error {
	if err := p.Validate(); err != nil {
		return err
	}
	return limiter.CheckAllowance(rulesOf(p))
}

// rulesOf returns the inside of a policy that is valid or zero.
func rulesOf(p pawl.Policy) policy.Rules {
	rules, _ := policy.Parse(p.String()) // Only the zero Policy has no text that can be read, and no rules.
	return rules
}
