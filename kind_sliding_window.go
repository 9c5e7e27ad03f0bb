package pawl

import (
	"time"

	"github.com/pawl/pawl/internal/multiword"
	"github.com/pawl/pawl/internal/policy"
)

// KindSlidingWindow is the kind of [SlidingWindow].
const KindSlidingWindow Kind = 6

// SlidingWindow never admits more than r.Count in any span of length r.Per. It counts in 1 to 4096 segments
// of 2 to 8 bytes each, and so may remember a token for r.Per/segments longer than it must.
func SlidingWindow(r Rate, segments int) Policy { return oneRule(slidingWindow, r, int64(segments)) }

var slidingWindow = policy.Define(policy.Kind{
	ID: uint8(KindSlidingWindow), Name: "sliding-window", Stepped: true,
	Param: policy.Param{Name: "segments", Default: 10},
	Burst: policy.BurstIsCount,
	Member: func(r policy.Rule, phase time.Duration) (multiword.Member, error) {
		return multiword.Sliding(r.Count, r.Per, r.Param, phase)
	},
})
