package pawl

import "github.com/pawl/pawl/internal/policy"

// KindGCRA is the kind of [GCRA].
const KindGCRA Kind = 1

// GCRA is a bucket that holds up to burst tokens, and refills evenly at the rate r. It is the policy to choose if in doubt.
// Over any span d it admits at most burst + r*(d+2ns). The name stands for generic cell rate algorithm.
func GCRA(r Rate, burst int64) Policy { return oneRule(gcra, r, burst) }

var gcra = policy.Define(policy.Kind{
	ID: uint8(KindGCRA), Name: "gcra", Implied: true,
	Param: policy.Param{Name: "burst", Alias: "capacity"},
	Burst: policy.BurstIsParam,
})
