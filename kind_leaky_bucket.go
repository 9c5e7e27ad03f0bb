package pawl

import (
	"fmt"

	"github.com/pawl/pawl/internal/policy"
)

// KindLeakyBucket is the kind of [LeakyBucket].
const KindLeakyBucket Kind = 4

// LeakyBucket spaces permits evenly with no burst, and lets at most queue requests wait or book ahead. Its Limit is 1.
func LeakyBucket(r Rate, queue int64) Policy { return oneRule(leakyBucket, r, queue) }

var leakyBucket = policy.Define(policy.Kind{
	ID: uint8(KindLeakyBucket), Name: "leaky-bucket", Queues: true,
	Param: policy.Param{Name: "queue"},
	Burst: policy.BurstIsOne,
	Check: func(r policy.Rule) error {
		if r.Param < 0 {
			return fmt.Errorf("queue is %d, want at least 0", r.Param)
		}
		return nil
	},
})
