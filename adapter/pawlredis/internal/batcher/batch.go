package batcher

import (
	"context"
	"time"
)

// batch is the calls that share one round trip. It grows under its lane's lock until it leaves.
type batch struct {
	track *track
	keys  []*keyBatch
	// byKey has the latest keyBatch of each key. It is made for the second call.
	byKey map[string]*keyBatch
	// calls counts the callers, and requests what the server has to do for them. placeholders are the requests that only keep a place, as in Terms.Leads.
	calls, requests, placeholders int
	// values is the context of the first caller, whose values the client's hooks see if it is the only one.
	values context.Context
	posts  []*post

	leftAt time.Duration
	// load is the requests that were outstanding when the batch left, and backlog those that the server had to answer with or before it.
	load, backlog int
	trip          trip
	// done is closed once the requests have their answers, or err is set.
	done chan struct{}
	err  error
}

// keyBatch is the calls for one key that a script is given as one.
type keyBatch struct {
	Target
	// user is nil for a probe.
	user *User
	// repeats is set if the batch has the key under another target too. A run must not have it twice.
	repeats bool
	// first begins the list of the requests, and last ends it. byOp has those after the first.
	first request
	last  *request
	byOp  map[string]*request
	body  []byte
}

// find returns the batch's calls for the target of a call, and its request for the op. Either may be nil.
func (b *batch) find(c *call) (*keyBatch, *request) {
	if b == nil {
		return nil, nil
	}
	k := b.keys[0]
	if b.byKey != nil {
		k = b.byKey[c.target.Key]
	}
	switch {
	case k == nil || k.user != c.user || k.Target != *c.target:
		return nil, nil
	case k.first.op == c.op:
		return k, &k.first
	}
	return k, k.byOp[c.op]
}

// addKey returns the first request of a new keyBatch.
func (b *batch) addKey(user *User, target *Target, op string) *request {
	k := &keyBatch{Target: *target, user: user}
	k.first.key, k.first.op, k.last = k, op, &k.first
	if len(b.keys) == 1 {
		b.byKey = make(map[string]*keyBatch, cap(b.keys))
		b.byKey[b.keys[0].Key] = b.keys[0]
	}
	if b.byKey != nil {
		known := len(b.byKey)
		b.byKey[k.Key] = k
		k.repeats = len(b.byKey) == known
	}
	b.keys = append(b.keys, k)
	return k.last
}

func (k *keyBatch) addRequest(op string) *request {
	if k.byOp == nil {
		k.byOp = map[string]*request{}
	}
	r := &request{key: k, op: op}
	k.last.next, k.last, k.byOp[op] = r, r, r
	return r
}

// pack writes the body of each key, and returns the keys for which somebody still waits.
func (b *batch) pack() []*keyBatch {
	first := &b.keys[0].first
	bodies := make([]byte, 0, b.requests*(countSize+len(first.op)))
	wanted := b.keys[:0]
	for _, k := range b.keys {
		start := len(bodies)
		for r := &k.first; r != nil; r = r.next {
			if calls := r.depart(); calls > 0 {
				bodies = append(appendCount(bodies, calls), r.op...)
			}
		}
		k.body = bodies[start:]
		if len(k.body) > 0 {
			wanted = append(wanted, k)
		}
	}
	return wanted
}

// fail is for a batch that will not be sent.
func (b *batch) fail(err error) {
	for _, k := range b.keys {
		k.deliver("", err)
	}
}

// deliver hands a key's reply, or its error, to its requests.
func (k *keyBatch) deliver(reply string, err error) {
	for r := &k.first; r != nil; r = r.next {
		if err == nil {
			var ok bool
			reply, ok = r.resolve(reply)
			if ok {
				continue
			}
			err = errNoReply
		}
		r.fail(err)
	}
}
