// Package peer sets up the peers that both the benchmarks and the charts need.
package peer

import (
	"context"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/simulated"
)

// Each has its defaults, but for bounds that allow the smallest and the largest simulated server.
const least, most, first = 1, 1000, 20

// NewFailsafe returns failsafe-go's adaptive limiter.
func NewFailsafe() adaptivelimiter.AdaptiveLimiter[struct{}] {
	return adaptivelimiter.NewBuilder[struct{}]().WithLimits(least, most, first).Build()
}

// NewVegas returns the default limiter of go-concurrency-limits, whose bounds are those.
func NewVegas() core.Limiter {
	return check.Must(limiter.NewDefaultLimiterWithDefaults("", strategy.NewSimpleStrategy(first), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
}

// NewGradient returns its Gradient2.
func NewGradient() core.Limiter {
	logger, metrics := limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance
	gradient := check.Must(limit.NewGradient2Limit("", first, most, least, func(int) int { return 4 }, 0.2, 600, logger, metrics))
	return check.Must(limiter.NewDefaultLimiter(gradient, int64(time.Second), int64(time.Second), 1e5, 100, strategy.NewSimpleStrategy(first), logger, metrics))
}

// Limits has those three for a simulated server, by the names of their benchmarks.
var Limits = map[string]func() simulated.Limit{
	"failsafe": func() simulated.Limit {
		l := NewFailsafe()
		return func() func() {
			if p, ok := l.TryAcquirePermit(); ok {
				return p.Record
			}
			return nil
		}
	},
	"vegas":    func() simulated.Limit { return asLimit(NewVegas()) },
	"gradient": func() simulated.Limit { return asLimit(NewGradient()) },
}

func asLimit(l core.Limiter) simulated.Limit {
	return func() func() {
		if listener, ok := l.Acquire(context.Background()); ok {
			return listener.OnSuccess
		}
		return nil
	}
}
