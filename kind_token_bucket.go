package pawl

import (
	"fmt"

	"github.com/pawl/pawl/internal/policy"
)

// KindTokenBucket is the kind of [TokenBucket].
const KindTokenBucket Kind = 2

// TokenBucket is [GCRA] by its better-known name: the two make the same decisions.
func TokenBucket(r Rate, capacity int64) Policy { return oneRule(tokenBucket, r, capacity) }

var tokenBucket = policy.Define(policy.Kind{
	ID: uint8(KindTokenBucket), Name: "token-bucket",
	Param: policy.Param{Name: "capacity", Alias: "burst"},
	Burst: policy.BurstIsParam,
	Check: func(r policy.Rule) error {
		if r.Param < 1 {
			return fmt.Errorf("capacity (the burst) is %d, want at least 1", r.Param)
		}
		return nil
	},
})
