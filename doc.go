// Package pawl decides whether work may go now, and if not, when.
//
// A [Policy] states a limit and a [Limiter] enforces it:
//
//	limiter, err := pawl.New(pawl.GCRA(pawl.PerSecond(100), 20)) // 100 a second, in bursts of up to 20.
//	if err != nil {
//		return err
//	}
//	if limiter.Allow() {
//		// Do the work.
//	}
//
// [Keyed] is a limit for each user or address, and [Join] puts several limiters together.
// [DecideAll] decides several limits with their own keys, [WithPolicy] gives a key its plan, and [Ticket.Settle] corrects a cost.
// Rates are exact integers, decisions allocate nothing, and nothing needs closing.
//
// # Words
//
// A limit holds tokens, and regains them at its rate. A request costs one or more. If it is admitted it has a permit,
// which is leave to act. A booking is a permit that is paid for now, and acts later. A [Gate] is anything that gives permits.
//
// Those who [Wait] stand in one line for each limit, which runs at its full rate however many of them give up.
// To pace work without blocking a goroutine for each task, give a Gate to a queue of package executor.
package pawl
