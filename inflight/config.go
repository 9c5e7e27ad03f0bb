package inflight

import (
	"cmp"
	"fmt"

	"github.com/pawl/pawl"
)

const (
	// mostLimit fits a limiter's word.
	mostLimit         = 1 << 26
	defaultMaxWaiting = 1 << 16
	defaultMaxKeys    = 1 << 18
)

// Config configures a [Limiter] or a [Keyed]. The zero Config is valid.
type Config struct {
	// Limit is the most work in flight, up to 1<<26. With 0, it is found from latency and from reports of overload.
	Limit int
	// Min and Max bound a limit that is found. The defaults are 1 and 1<<26.
	Min, Max int
	// MaxWaiting is the most callers in line, for each key. The default is 65,536.
	MaxWaiting int
	// MaxKeys is the most keys of a Keyed that can have work at once. The default is 262,144.
	MaxKeys int
}

// checked returns the Config with its defaults.
func (c Config) checked() (Config, error) {
	switch err := cmp.Or(
		inRange("Limit", c.Limit), inRange("Min", c.Min), inRange("Max", c.Max), inRange("MaxWaiting", c.MaxWaiting), inRange("MaxKeys", c.MaxKeys),
	); {
	case err != nil:
		return c, err
	case c.Limit != 0 && c.Min+c.Max != 0:
		return c, fmt.Errorf("%w Config: Min and Max bound a limit that is found, want Limit to be 0 with them", pawl.ErrInvalid)
	case c.Max != 0 && c.Min > c.Max:
		return c, fmt.Errorf("%w Config: Min is %d, want at most the Max of %d", pawl.ErrInvalid, c.Min, c.Max)
	}
	c.Min, c.Max = cmp.Or(c.Min, 1), cmp.Or(c.Max, mostLimit)
	c.MaxWaiting, c.MaxKeys = cmp.Or(c.MaxWaiting, defaultMaxWaiting), cmp.Or(c.MaxKeys, defaultMaxKeys)
	return c, nil
}

func inRange(field string, value int) error {
	if value < 0 || value > mostLimit {
		return fmt.Errorf("%w Config: %s is %d, want 0 to %d", pawl.ErrInvalid, field, value, mostLimit)
	}
	return nil
}
