// Package policy turns the rules of a pawl.Policy into arithmetic, and reads and writes them as text. Limiters and quotas share it.
//
// [Rules] is what a user has asked for. [Compile] checks that, and gives a [Compiled], which is immutable. A [State] is
// the use of one limit under it. Nothing here reads a clock, takes a lock or knows a kind of rule by name:
// package pawl describes each [Kind] in a file of its own.
package policy

import (
	"time"

	"github.com/pawl/pawl/internal/multiword"
)

// Kind describes an algorithm.
type Kind struct {
	// ID is its pawl.Kind, and Name its word in the text form.
	ID   uint8
	Name string
	// Implied is set for the kind of a rule whose text names none.
	Implied bool
	// Param is zero for a kind that has nothing besides its rate.
	Param Param

	// Stateless is set for a kind that admits everything. It needs none of the fields below.
	Stateless bool
	// Stepped is set if tokens come together at the end of each period, and not evenly. 1 per 2 s then differs from half per second.
	Stepped bool
	// Dated is set if the steps are the windows of a calendar, whose ID is the parameter.
	Dated bool
	// Queues is set if the parameter is the most permits that can be booked ahead.
	Queues bool
	// Burst returns the most tokens that can be taken at once.
	Burst func(Rule) int64
	// Check, if set, finds what is wrong with a rule besides its rate and its burst.
	Check func(Rule) error
	// Member is nil for a plain bucket, whose state is one word. Otherwise it returns the rule's arithmetic.
	// The epoch lies phase after a multiple of the period in Unix time.
	Member func(r Rule, phase time.Duration) (multiword.Member, error)
}

// Param describes the text form of a rule's parameter.
type Param struct {
	// Name comes before the value. Alias, if set, is read as well.
	Name, Alias string
	// IsDuration is set for nanoseconds that are written as a time. Such a parameter cannot be left out.
	IsDuration bool
	// Default is the value if it is left out. 0 stands for the rate's count.
	Default int64
}

// kinds is indexed by ID. It is written only while package pawl is initialised.
var kinds [256]*Kind

// Define makes a kind known.
func Define(k Kind) *Kind {
	kinds[k.ID] = &k
	return &k
}

// KindOf returns the kind with an ID, or nil.
func KindOf(id uint8) *Kind { return kinds[id] }

// Kinds yields every kind, in order of ID.
func Kinds(yield func(*Kind) bool) {
	for _, k := range &kinds {
		if k != nil && !yield(k) {
			return
		}
	}
}

// IsBucket reports whether the kind's state is one word.
func (k *Kind) IsBucket() bool { return !k.Stateless && k.Member == nil }

// BurstIsParam is the Burst of a kind whose parameter says it.
func BurstIsParam(r Rule) int64 { return r.Param }

// BurstIsCount is the Burst of a window.
func BurstIsCount(r Rule) int64 { return r.Count }

// BurstIsOne is the Burst of a kind that spaces all its permits.
func BurstIsOne(Rule) int64 { return 1 }
