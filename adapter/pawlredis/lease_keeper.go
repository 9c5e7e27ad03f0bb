package pawlredis

import (
	"container/list"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A node looks at its leases looksPerLease times in the LeaseTime, and renews those that are a third through. So each is renewed within half.
	looksPerLease = 6
	// mostPerCall bounds the time for which one call occupies the server, and mostCalls the backlog that a node's leases make.
	mostPerCall, mostCalls = 256, 8192
	// resendGap is the pause after a failure.
	resendGap = 100 * time.Millisecond
)

type lease struct {
	key, id string
	// The keeper's lock guards the rest once the lease is held. writtenAt is no later than when Redis last heard of it.
	writtenAt time.Duration
	// place is its element of keeper.fresh, or nil.
	place *list.Element
	// isEnded is set once it is to be released, and isGone once that is done or it has lapsed.
	isEnded, isGone bool
}

// errand is one call for the leases of one key. It is safe to send again.
type errand struct {
	leases []*lease
	// until is when leases that are to be released have lapsed anyway. It is 0 for a renewal.
	until time.Duration
}

// keeper renews and releases the leases of one node. It has no goroutine, and a timer only while there are leases or failures.
type keeper struct {
	owner *Leases

	mu sync.Mutex
	// held has every lease that has not ended, and fresh those of them that are in no errand, about the oldest first.
	held  map[*lease]struct{}
	fresh list.List
	// ended has, for each key, the leases whose release may not have reached Redis, oldest first.
	ended map[string][]*lease
	// Releases go before renewals. Each errand has a hold on the node's Close until it is done.
	releases, renewals []errand
	calls              int
	// timer is set for the next look, or nil. isPaused is set after a failure, and isStopped once Close has returned.
	timer                         *time.Timer
	isPaused, isClosed, isStopped bool
}

// hold reports false if the node has been closed meanwhile.
func (k *keeper) hold(l *lease) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.isClosed {
		return false
	}
	if k.timer == nil {
		k.held, k.timer = map[*lease]struct{}{}, time.AfterFunc(k.owner.config.leaseTime/looksPerLease, k.renew)
	}
	k.held[l], l.place = struct{}{}, k.fresh.PushBack(l)
	return true
}

// release is also for a lease that was never held, but may have been granted.
func (k *keeper) release(l *lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if l.isEnded {
		return
	}
	k.end(l)
	if k.ended == nil {
		k.ended = map[string][]*lease{}
	}
	k.ended[l.key] = append(k.ended[l.key], l)
	k.plan(&k.releases, []*lease{l})
}

func (k *keeper) end(l *lease) {
	l.isEnded = true
	delete(k.held, l)
	if l.place != nil {
		k.fresh.Remove(l.place)
		l.place = nil
	}
}

// takeEnded returns the ID of one lease whose release is under way, or none.
func (k *keeper) takeEnded(key string) []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.ended[key]) == 0 {
		return nil
	}
	oldest := k.ended[key][0]
	oldest.isGone = true
	k.forgetGone(key)
	return []string{oldest.id}
}

func (k *keeper) forgetGone(key string) {
	if next := slices.IndexFunc(k.ended[key], func(l *lease) bool { return !l.isGone }); next >= 0 {
		k.ended[key] = k.ended[key][next:]
		return
	}
	delete(k.ended, key)
	if len(k.ended) == 0 {
		k.ended = nil // A map gives no memory back.
	}
}

func (k *keeper) renew() {
	k.mu.Lock()
	defer k.mu.Unlock()
	leaseTime := k.owner.config.leaseTime
	if len(k.held) == 0 {
		k.held, k.timer = nil, nil
		return
	}
	k.timer.Reset(leaseTime / looksPerLease)
	var due []*lease
	for now := k.owner.now(); k.fresh.Len() > 0 && now-k.fresh.Front().Value.(*lease).writtenAt >= leaseTime/3; {
		l := k.fresh.Remove(k.fresh.Front()).(*lease)
		l.place, due = nil, append(due, l)
	}
	k.plan(&k.renewals, due)
}

// plan makes errands of some leases, in one of the two queues, and sends what it can.
func (k *keeper) plan(queue *[]errand, leases []*lease) {
	var until time.Duration
	if queue == &k.releases {
		until = k.owner.now() + k.owner.config.leaseTime
	}
	latest := map[string]int{}
	for _, l := range leases {
		at, ok := latest[l.key]
		if !ok || len((*queue)[at].leases) == mostPerCall {
			at, *queue = len(*queue), append(*queue, errand{until: until})
			latest[l.key] = at
			k.owner.user.Hold()
		}
		(*queue)[at].leases = append((*queue)[at].leases, l)
	}
	k.sendAll()
}

func (k *keeper) sendAll() {
	for _, queue := range []*[]errand{&k.releases, &k.renewals} {
		for len(*queue) > 0 && k.calls < mostCalls && !k.isPaused {
			next := (*queue)[0]
			(*queue)[0], *queue = errand{}, (*queue)[1:]
			k.send(next)
		}
	}
}

func (k *keeper) send(e errand) {
	var op leaseOp
	now, ids := k.owner.now(), &op.released
	if e.until == 0 {
		e.leases, ids = slices.DeleteFunc(e.leases, func(l *lease) bool { return l.isEnded }), &op.renewed
	}
	if len(e.leases) == 0 || e.until != 0 && now >= e.until || k.isStopped {
		k.finish(e, now)
		return
	}
	for _, l := range e.leases {
		*ids = append(*ids, l.id)
	}
	k.calls++
	key := e.leases[0].key
	k.owner.user.Post(k.owner.target(key), op.pack(), func(err error) {
		if k.answered(e, now, err) {
			k.owner.config.onError(keyError(key, fmt.Errorf("leases could not be renewed or released: %w", err)))
		}
	})
}

// answered reports whether the error is the first since the last pause.
func (k *keeper) answered(e errand, sentAt time.Duration, err error) (isNews bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.sendAll()
	k.calls--
	if e.until == 0 { // The renewal may have come after a release, and brought the lease back.
		k.plan(&k.releases, slices.DeleteFunc(slices.Clone(e.leases), func(l *lease) bool { return !l.isEnded }))
	}
	switch {
	case err == nil:
		k.finish(e, sentAt)
		return false
	case e.until == 0:
		k.renewals = append(k.renewals, e)
	default:
		k.releases = append(k.releases, e)
	}
	k.isStopped = k.isStopped || errors.Is(err, redis.ErrClosed)
	isNews, k.isPaused = !k.isPaused, true
	if isNews {
		time.AfterFunc(resendGap, k.resume)
	}
	return isNews
}

func (k *keeper) resume() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.isPaused = false
	k.sendAll()
}

// finish ends an errand that was sent at the given time, or need not be.
func (k *keeper) finish(e errand, sentAt time.Duration) {
	defer k.owner.user.Release()
	for _, l := range e.leases {
		if e.until != 0 {
			l.isGone = true
		} else if !l.isEnded {
			l.writtenAt, l.place = sentAt, k.fresh.PushBack(l)
		}
	}
	if e.until != 0 {
		k.forgetGone(e.leases[0].key)
	}
}

// close releases every lease.
func (k *keeper) close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.isClosed = true
	if k.timer != nil { // It would keep the node, and its client, in memory until the next look.
		k.timer.Stop()
	}
	all := make([]*lease, 0, len(k.held))
	for l := range k.held {
		k.end(l)
		all = append(all, l)
	}
	k.plan(&k.releases, all)
}

// stop gives up on the errands that are left, and reports whether it had done so already, as the client is closed.
func (k *keeper) stop() (wasStopped bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	wasStopped, k.isStopped = k.isStopped, true
	return wasStopped
}
