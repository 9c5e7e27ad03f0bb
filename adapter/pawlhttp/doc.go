// Package pawlhttp limits the requests that a net/http server takes, and paces those that a client sends.
//
//	clients, err := pawl.NewKeyed[string](pawl.GCRA(pawl.PerSecond(10), 20))
//	if err != nil {
//		return err
//	}
//	handler = pawlhttp.Middleware(pawl.KeyedGate(clients))(handler)
//
// Both sides take a [pawl.Gate], so local, keyed, quota and Redis limiters all fit.
package pawlhttp
