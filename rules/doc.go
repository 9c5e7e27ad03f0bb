// Package rules keeps limits in a file, which can change without a deploy.
//
//	limits:
//	  - name: address
//	    key: [client]
//	    policy: 60/min burst 20
//	    unless: {client: [10.0.0.0/8]}
//
// A request is a set of named attributes. It passes every limit that applies to it, or is charged to none.
//
//	set, err := rules.Load("limits.yaml", rules.Options{})
//	...
//	go set.Watch(ctx, "limits.yaml", nil)
//	handler = pawlhttp.Rules(set)(handler)
//
// The command pawl checks such a file, and shows what it would have done to a log.
package rules
