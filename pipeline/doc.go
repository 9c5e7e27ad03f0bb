// Package pipeline is how a server limits a request, whatever its protocol. pawlhttp and pawlgrpc are thin fronts of it,
// and so can an adapter of your own be: it only reads a request's attributes, and writes the answer.
//
//	var v pipeline.Verdict
//	err := flow.Admit(ctx, request, &v)
//	defer v.Release()
//	if err != nil || !v.Allowed {
//		return refuse(v.Decision, err)
//	}
//	handle(flow.Context(ctx, &v), request) // It can call OutcomeOf and Settle.
//	v.Done()
//
// A request goes through five steps:
//
//	choose   flow.go      Fixed layers, or a file of rules, give the request's claims: a limit, a key and a cost each.
//	decide   decide.go    The rates are charged, all or none, at once or after a wait.
//	hold     decide.go    Places in flight are taken. If one is refused, nothing stays charged.
//	settle   scope.go     The handler finds the verdicts of all flows around it in its context, and corrects their costs.
//	end      verdict.go   The places are given back.
//
// A request that handlers could read in several ways, such as one that repeats a header, has a claim for each reading.
package pipeline
