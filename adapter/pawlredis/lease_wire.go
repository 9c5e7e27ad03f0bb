package pawlredis

import (
	"strings"

	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// leaseIDSize is the bytes of a lease's ID: 8 that are random for each Leases, and a count.
const leaseIDSize = 16

// leaseOp is one request to leases.lua. It releases some leases, renews others, and then takes one if there are fewer than limit.
// It is packed as the limit and the two counts, and then the IDs. The answer is 1 if it has taken the lease,
// and then, for the zero op, the number of leases.
type leaseOp struct {
	released, renewed []string
	// limit is 0 if none is to be taken.
	limit int
	taken string
}

func (o *leaseOp) pack() string {
	counts := pack(nil, float64(o.limit), float64(len(o.released)), float64(len(o.renewed)))
	return string(counts) + strings.Join(o.released, "") + strings.Join(o.renewed, "") + o.taken
}

func isGranted(a batcher.Answer) bool { return numberAt(a.Text, 0) == 1 }

// undoLease is the batcher.Undo of leases.lua.
func undoLease(packed string, a batcher.Answer, _ int) string {
	if !isGranted(a) {
		return ""
	}
	return (&leaseOp{released: []string{packed[len(packed)-leaseIDSize:]}}).pack()
}
