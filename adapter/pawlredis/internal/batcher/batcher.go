// Package batcher runs scripts on Redis for many goroutines at once.
//
// A client has one [Batcher], which all its limiters, quotas and leases share, each as a [User]. So they need no more connections than one does.
// A call leaves at once if it can, and otherwise shares the next round trip with all that came meanwhile (lane.go). Identical calls
// for one key become one request, so a flood on a key costs the server no more than one call does (request.go). A call runs at most once.
// Its caller never waits on a socket, so a context holds whatever the client's options are.
//
// # Overload and outage
//
// A caller must be able to tell the two apart, as it may choose to admit everything during an outage. Each lane measures its server
// (gauge.go), and refuses with [ErrBusy] a call that would not be answered in time. A call whose time runs out all the same counts
// as overload too, unless the server has fallen silent (health.go): see [IsBusy]. Any other error is the server's own, or its silence.
package batcher

import (
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"
)

// Batcher has goroutines only while it connects, there are calls under way, or a server is down.
type Batcher struct {
	client   redis.UniversalClient
	epoch    time.Time
	keyspace keyspace
	routes   routes
	// users counts those that are not closed. longestTimeout is the greatest that any has had.
	users, longestTimeout atomic.Int64
}

// batchers finds the Batcher of a client. It keeps none alive, so one goes with the last of its users, closed or not.
var batchers sync.Map // From redis.UniversalClient to weak.Pointer[Batcher].

// batcherOf also reports whether it has made the batcher. A client that cannot be compared gets a new one each time.
func batcherOf(client redis.UniversalClient) (_ *Batcher, isNew bool) {
	b := &Batcher{client: client, epoch: time.Now()}
	b.keyspace.init(client)
	b.routes.init(b)
	if !reflect.ValueOf(client).Comparable() {
		return b, true
	}
	for own := weak.Make(b); ; {
		entry, found := batchers.LoadOrStore(client, own)
		if !found {
			runtime.AddCleanup(b, func(client redis.UniversalClient) { batchers.CompareAndDelete(client, own) }, client)
			return b, true
		}
		if known := entry.(weak.Pointer[Batcher]).Value(); known != nil {
			return known, false
		}
		batchers.CompareAndDelete(client, entry)
	}
}

// now is the batcher's clock.
func (b *Batcher) now() time.Duration { return time.Since(b.epoch) }

// timeout is when a step of a round trip is given up. A user with a shorter one stops waiting sooner.
func (b *Batcher) timeout() time.Duration { return time.Duration(b.longestTimeout.Load()) }
