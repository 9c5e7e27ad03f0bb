package pawlredis

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
	"github.com/pawl/pawl/inflight"
)

const (
	defaultLeaseTime = 10 * time.Second
	// A caller who waits for other nodes' leases asks again after about so long, at first and at most.
	firstPoll, lastPoll = 4 * time.Millisecond, 100 * time.Millisecond
)

var errLeaseTime = fmt.Errorf("%w option: LeaseTime is for NewLeases", pawl.ErrInvalid)

// Leases limits the work in flight for each key, across all nodes that use its name on the same servers. It is an [inflight.Gate].
// Make one with [NewLeases].
//
// A permit is a lease, which the node renews for as long as it is held. Those of a node that dies lapse within the [LeaseTime].
// Taking one is a round trip, which concurrent calls share. Ending one waits for nothing, and frees the place for this node at once.
type Leases struct {
	node
	prefix, header string
	limit          int
	// local has the node's own line for each key. It lets no more callers ask Redis at once than could have a place.
	local *inflight.Keyed
	// An ID is origin and the next serial.
	origin  uint64
	serial  atomic.Uint64
	refused atomic.Int64
	held    heldLeases
}

// NewLeases returns the limit of the given name, which may be any bytes. It does not contact the server, and never closes the client.
// It takes [LeaseTime], [Timeout], [FailOpen], [FailClosed] and [OnError]. Its error wraps [pawl.ErrInvalid].
func NewLeases(c redis.UniversalClient, name string, limit int, opts ...Option) (*Leases, error) {
	l := &Leases{prefix: keyPrefix(leaseKeys, name), limit: limit, origin: rand.Uint64()}
	err := l.init(c, opts)
	switch {
	case err != nil:
		return nil, err
	case limit < 1:
		return nil, fmt.Errorf("%w limit: it is %d, want at least 1", pawl.ErrInvalid, limit)
	case l.config.prepaid || l.config.group != nil || l.config.fallBack != nil:
		return nil, fmt.Errorf("%w option: NewLeases has no Prepaid, GroupBy or FallBack", pawl.ErrInvalid)
	}
	l.config.leaseTime = cmp.Or(l.config.leaseTime, defaultLeaseTime)
	l.header, l.held.owner = string(pack(nil, float64(microsUp(l.config.leaseTime)))), l
	l.local, err = inflight.NewKeyed(inflight.Config{Limit: limit})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Admit takes a lease for the request's Key. Within MaxWait, it waits in line behind this node's callers, and asks again every 100 ms
// or so while other nodes have the places.
//
// If Redis is at work but cannot answer in time, the request is refused. If it is silent or fails, Admit returns the error,
// or under [FailClosed] a refusal. Under [FailOpen], each node then keeps to the limit on its own.
func (l *Leases) Admit(ctx context.Context, r inflight.Request) (inflight.Permit, error) {
	if l.local == nil {
		panic("pawlredis: the zero Leases is not usable: make one with pawlredis.NewLeases")
	}
	if l.held.isClosed() {
		return inflight.Permit{}, ErrClosed
	}
	began := time.Now()
	place, err := l.local.Admit(ctx, r)
	if err != nil {
		return inflight.Permit{}, err
	}
	id := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, l.origin), l.serial.Add(1))
	wanted := &lease{key: l.prefix + keyPart(r.Key), id: string(id)}
	err = l.await(ctx, wanted, cmp.Or(max(r.Limit, 0), l.limit), max(r.MaxWait, 0)-time.Since(began))
	if err != nil {
		place.Release()
		if errors.Is(err, inflight.ErrRefused) {
			l.refused.Add(1)
		}
		return inflight.Permit{}, err
	}
	return inflight.NewPermit(func() {
		l.held.release(wanted)
		place.Release() // Its time includes the wait for other nodes.
	}), nil
}

func (l *Leases) await(ctx context.Context, wanted *lease, limit int, patience time.Duration) error {
	for began, poll := time.Now(), firstPoll; ; poll = min(2*poll, lastPoll) {
		granted, err := l.held.take(wanted, func() (bool, error) { return l.take(ctx, wanted, limit) })
		left := patience - time.Since(began)
		switch {
		case err != nil || granted:
			return err
		case left <= 0:
			return inflight.ErrRefused
		}
		select {
		case <-time.After(min(poll/2+rand.N(poll), left)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// take also releases a lease of the key whose own release is still under way, as the two calls could overtake each other.
func (l *Leases) take(ctx context.Context, wanted *lease, limit int) (granted bool, _ error) {
	wanted.writtenAt = l.now()
	op := leaseOp{released: l.held.takeEnded(wanted.key), limit: limit, taken: wanted.id}
	answer, err := l.run(ctx, wanted.key, &op, l.config.decisionTerms(ctx, 1))
	if err == nil {
		return isGranted(answer), nil
	}
	d, err := substitute{config: &l.config, limit: 1}.decide(ctx, pawl.Request{}, err)
	if err == nil && !d.Allowed {
		return false, fmt.Errorf("%w: the limit could not be checked", inflight.ErrRefused)
	}
	return d.Allowed, err
}

func (l *Leases) run(ctx context.Context, key string, op *leaseOp, terms batcher.Terms) (batcher.Answer, error) {
	return l.call(ctx, batcher.Target{Script: l.scripts.leases, Key: key, Header: l.header}, op.pack(), terms)
}

// InFlight returns the number of a key's leases, on all nodes.
func (l *Leases) InFlight(ctx context.Context, key string) (int, error) {
	answer, err := l.run(ctx, l.prefix+keyPart(key), new(leaseOp), batcher.Terms{})
	if err != nil {
		return 0, err
	}
	return int(numberAt(answer.Text, 1)), nil
}

// Stats describes this node's share. Its InFlight includes the callers who are asking Redis, and it counts no Overloads.
func (l *Leases) Stats() inflight.Stats {
	s := l.local.Stats()
	s.Refused += l.refused.Load()
	return s
}

// Close gives up all the node's leases, and waits until Redis has heard of that or has failed, which goes to [OnError].
// Later calls of Admit fail with [ErrClosed]. The result is always nil.
func (l *Leases) Close() error {
	l.held.close()
	return nil
}
