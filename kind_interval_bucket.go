package pawl

import "github.com/pawl/pawl/internal/policy"

// KindIntervalBucket is the kind of [IntervalBucket].
const KindIntervalBucket Kind = 3

// IntervalBucket gains r.Count tokens together every r.Per, and saves up to capacity.
// Its steps align to Unix time.
func IntervalBucket(r Rate, capacity int64) Policy { return oneRule(intervalBucket, r, capacity) }

var intervalBucket = policy.Define(policy.Kind{
	ID: uint8(KindIntervalBucket), Name: "interval-bucket", Stepped: true,
	Param: policy.Param{Name: "capacity", Alias: "burst"},
	Burst: policy.BurstIsParam,
})
