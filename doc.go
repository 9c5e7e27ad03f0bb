// Package pawl decides whether work may go now, and if not, when.
//
// A [Policy] states a limit and a [Limiter] enforces it:
//
//	limiter, err := pawl.New(pawl.GCRA(pawl.PerSecond(100), 20))
//	if err != nil {
//		return err
//	}
//	if limiter.Allow() {
//		// Do the work.
//	}
//
// Rates are exact integers, decisions allocate nothing, and nothing needs closing.
// Those who [Wait] stand in one line for each limit, which runs at its full rate however many of them give up.
// To pace work without blocking a goroutine for each task, give a [Gate] to a queue of package executor.
package pawl
