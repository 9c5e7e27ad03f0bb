package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/policy"
)

// KindWarmUp is the kind of [WarmUp].
const KindWarmUp Kind = 7

// WarmUp spaces permits evenly, starting at a third of the rate and reaching all of it after over of use.
// It cools again when idle. Its Limit is 1.
func WarmUp(r Rate, over time.Duration) Policy { return oneRule(warmUp, r, int64(over)) }

var warmUp = policy.Define(policy.Kind{
	ID: uint8(KindWarmUp), Name: "warm-up",
	Param: policy.Param{Name: "over", IsDuration: true},
	Burst: policy.BurstIsOne,
	Member: func(r policy.Rule, _ time.Duration) (multiword.Member, error) {
		return multiword.WarmUp(r.Count, r.Per, time.Duration(r.Param))
	},
})
