package pawl

import (
	"fmt"

	"github.com/pawl/pawl/internal/policy"
)

// KindFixedWindow is the kind of [FixedWindow].
const KindFixedWindow Kind = 5

// FixedWindow admits r.Count in each window of length r.Per. Windows align to Unix time,
// so twice the count can pass around a boundary.
func FixedWindow(r Rate) Policy { return oneRule(fixedWindow, r, 0) }

var fixedWindow = policy.Define(policy.Kind{
	ID: uint8(KindFixedWindow), Name: "fixed-window", Stepped: true,
	Burst: policy.BurstIsCount,
	Check: func(r policy.Rule) error {
		if r.Count < 1 {
			return fmt.Errorf("rate count is %d, want at least 1", r.Count)
		}
		return nil
	},
})
