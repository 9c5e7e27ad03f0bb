package fuzz

import (
	"testing"
	"time"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/testkit/check"
	"github.com/pawl/pawl/internal/testkit/planned"
	"github.com/pawl/pawl/quota"
)

func FuzzPlans(f *testing.F) {
	newTable := func(_ string, p pawl.Policy) (pawl.Gate, func(string)) {
		keys := check.Must(pawl.NewKeyed[string](p))
		return pawl.KeyedGate(keys), keys.Reset
	}
	play(f, func(t *testing.T, s *script) {
		planned.Play(t, *s, planned.Subject{NewGate: newTable, Sleep: time.Sleep, WarmUp: true})
	})
}

func FuzzQuotaPlans(f *testing.F) {
	newQuota := func(c quota.Config) *quota.Quota { return check.Must(quota.New(c)) }
	play(f, func(t *testing.T, s *script) {
		planned.PlayQuota(t, *s, planned.QuotaSubject{NewQuota: newQuota, Sleep: time.Sleep})
	})
}
