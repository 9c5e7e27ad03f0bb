// Package pawlredis holds one limit across a fleet, on Redis, Valkey or Redis Cluster.
//
//	limiter, err := pawlredis.New(client, "api", pawl.GCRA(pawl.PerSecond(100), 20))
//	if err != nil {
//		return err
//	}
//	defer limiter.Close()
//	decision, err := limiter.Decide(ctx, pawl.Request{Key: user})
//
// A [Limiter] is a [pawl.Gate], so queues and middleware take it as they take a local one.
// [Store] keeps the accounts of a quota on the same servers.
package pawlredis
