package pawl

import "github.com/pawl/pawl/internal/policy"

// KindUnlimited is the kind of [Unlimited].
const KindUnlimited Kind = 8

// Unlimited admits every cost that is not negative. Its Limit and Remaining are math.MaxInt64.
func Unlimited() Policy { return oneRule(unlimited, Rate{}, 0) }

var unlimited = policy.Define(policy.Kind{ID: uint8(KindUnlimited), Name: "unlimited", Stateless: true})
