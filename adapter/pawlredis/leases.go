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
	keeper  keeper
	// open ends with Close, and with it the waits of all callers.
	open     context.Context
	endWaits context.CancelFunc
}

// NewLeases returns the limit of the given name, which may be any bytes. It shares its client as [New] does.
// It takes [LeaseTime], [Timeout], [FailOpen], [FailClosed] and [OnError]. Its error wraps [pawl.ErrInvalid].
func NewLeases(c redis.UniversalClient, name string, limit int, opts ...Option) (*Leases, error) {
	l := &Leases{prefix: keyPrefix(leaseKeys, name), limit: limit, origin: rand.Uint64()}
	err := l.configure(c, opts)
	switch {
	case err != nil:
		return nil, err
	case limit < 1:
		return nil, fmt.Errorf("%w limit: it is %d, want at least 1", pawl.ErrInvalid, limit)
	case l.config.prepaid || l.config.group != nil || l.config.fallBack != nil:
		return nil, fmt.Errorf("%w option: NewLeases has no Prepaid, GroupBy or FallBack", pawl.ErrInvalid)
	}
	l.config.leaseTime = cmp.Or(l.config.leaseTime, defaultLeaseTime)
	l.header, l.keeper.owner = string(pack(nil, float64(microsUp(l.config.leaseTime)))), l
	l.local, err = inflight.NewKeyed(inflight.Config{Limit: limit})
	if err != nil {
		return nil, err
	}
	l.open, l.endWaits = context.WithCancel(context.Background())
	l.connect()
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
	if l.user.IsClosed() {
		return inflight.Permit{}, ErrClosed
	}
	waiting := ctx
	if r.MaxWait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(l.open, cancel)()
	}
	permit, err := l.admit(ctx, waiting, r)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		err = ErrClosed
	}
	return permit, err
}

// admit asks Redis under ctx, and waits under a context that Close ends too.
func (l *Leases) admit(ctx, waiting context.Context, r inflight.Request) (_ inflight.Permit, err error) {
	began := time.Now()
	place, err := l.local.Admit(waiting, r)
	if err != nil {
		return inflight.Permit{}, err
	}
	var held *lease
	defer func() { // OnError may panic.
		if held == nil {
			place.Release()
		}
		if errors.Is(err, inflight.ErrRefused) {
			l.refused.Add(1)
		}
	}()
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		held, err = l.take(ctx, l.prefix+keyPart(r.Key), cmp.Or(max(r.Limit, 0), l.limit))
		switch left := max(r.MaxWait, 0) - time.Since(began); {
		case err != nil:
			return inflight.Permit{}, err
		case held != nil:
			return inflight.NewPermit(func() {
				l.keeper.release(held)
				place.Release() // Its time includes the wait for other nodes.
			}), nil
		case left <= 0:
			return inflight.Permit{}, inflight.ErrRefused
		default:
			select {
			case <-time.After(min(poll/2+rand.N(poll), left)):
			case <-waiting.Done():
				return inflight.Permit{}, waiting.Err()
			}
		}
	}
}

// take returns nil if the key has no place. It also releases a lease of the key whose own release is still under way, as the two calls could overtake each other.
func (l *Leases) take(ctx context.Context, key string, limit int) (held *lease, _ error) {
	id := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, l.origin), l.serial.Add(1))
	wanted := &lease{key: key, id: string(id), writtenAt: l.now()}
	op := leaseOp{released: l.keeper.takeEnded(key), limit: limit, taken: wanted.id}
	l.user.Hold()
	defer l.user.Release()
	answer, err := l.call(ctx, l.target(key), op.pack(), l.config.decisionTerms(ctx, 1))
	granted := err == nil && isGranted(answer)
	mayExist := granted || err != nil && batcher.MayHaveRun(err)
	defer func() {
		if held == nil && mayExist {
			l.keeper.release(wanted)
		}
	}()
	if err != nil {
		d, err := substitute{config: &l.config, limit: 1}.decide(ctx, pawl.Request{}, err)
		if err != nil {
			return nil, err
		}
		if !d.Allowed {
			return nil, fmt.Errorf("%w: the limit could not be checked", inflight.ErrRefused)
		}
		granted = true
	}
	switch {
	case !granted:
		return nil, nil //nolint:nilnil // That is no error: the caller may ask again.
	case !l.keeper.hold(wanted):
		return nil, ErrClosed
	}
	return wanted, nil
}

func (l *Leases) target(key string) batcher.Target {
	return batcher.Target{Script: l.scripts.leases, Key: key, Header: l.header}
}

// InFlight returns the number of a key's leases, on all nodes.
func (l *Leases) InFlight(ctx context.Context, key string) (int, error) {
	answer, err := l.call(ctx, l.target(l.prefix+keyPart(key)), new(leaseOp).pack(), batcher.Terms{})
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

// Close gives up all the node's leases, and waits until Redis has heard of that, or has answered nothing for the [Timeout].
// Its error says that some may stay taken until they lapse. Those who wait in Admit fail with [ErrClosed], as later calls do.
func (l *Leases) Close() error {
	if l.user.IsClosed() {
		return nil
	}
	err := l.close(func() {
		l.endWaits()
		l.keeper.close()
	})
	if l.keeper.stop() && err == nil {
		return fmt.Errorf("pawlredis: some leases have not been given back: %w", redis.ErrClosed)
	}
	return err
}
