package executor

import (
	"slices"

	"github.com/pawl/pawl/internal/collection"
)

// This file is the stage before the lanes. A queue that tracks its keys lets only so many tasks of each out to a lane, and holds the rest.
// A held task asks for no permit, and takes no place of the queue's Concurrency.
//
// A queue tracks its keys always under PerKey or Ordered. Any other begins to at a Pause or a Cancel, and stops when it has no key left.

// keyState is the tasks of one key, from their acceptance to their end. Each is in one of its three lists.
type keyState struct {
	queue *Queue
	name  string
	// held is empty whenever another task may go out.
	held ranks
	// out has the tasks that are on their way to a start or running, in the order in which they went out. PerKey bounds it.
	out collection.List[member]
	// retrying has those that wait in the wheel for their next attempt.
	retrying taskList
	paused   bool
	// offers has those for held tasks, while the key is paused or has no place to give them.
	offers offerList
	// inCommon is the task that the key has in laneSet.common, or nil, and turn its place in the order of lanes. No other goes out meanwhile.
	inCommon *task
	turn     uint64
}

// member ties a task to its key.
type member struct {
	task *task
	key  *keyState
}

// mostSpareKeys is how many unused states a queue keeps, as most keys come and go with each task.
const mostSpareKeys = 64

// Pause holds back the tasks of a key, and those that come later, until [Queue.Resume]. Its running tasks go on.
// Held tasks take no permit, but count toward Capacity and MaxAge. A paused key is remembered even if it has no task, in about 200 bytes.
// Without PerKey or Ordered, a Pause and a Resume each take a time that grows with the key's tasks.
func (q *Queue) Pause(key string) {
	q.mustBeMade()
	q.e.lock(q.e.recently())
	defer q.e.unlock()
	q.trackKeys()
	k := q.stateOf(key)
	k.paused = true
	for _, t := range k.youngestFirst() {
		if t.place != running && t.place != ended { // It may have been found expired when a permit was passed on.
			k.takeBack(t)
		}
	}
	if q.e.phase != open {
		k.dropHeld()
	}
}

// Resume ends the pause of a key, however many calls began it. It does nothing to a key that is not paused.
func (q *Queue) Resume(key string) {
	q.mustBeMade()
	q.e.lock(q.e.recently())
	defer q.e.unlock()
	if k := q.keys.Get(key); k != nil {
		k.paused = false
		k.advance()
	}
}

// Cancel is [Handle.Cancel] for every task of a key, and returns how many starts it has prevented. A pause stays.
func (q *Queue) Cancel(key string) (cancelled int) {
	q.mustBeMade()
	e := q.e
	e.lock(e.recently())
	defer e.unlock()
	q.recallInbox()
	q.trackKeys()
	if key == "" { // trackKeys leaves out the running tasks that have no options, and Stop must not hand them back.
		for w := range e.runningWorkers() {
			if w.task.spec == &q.plain {
				w.task.stopped = true
			}
		}
	}
	k := q.keys.Get(key)
	if k == nil {
		return 0
	}
	// Held tasks go first, so that none is let out.
	var tasks []*task
	for i := range k.held.lists {
		tasks = slices.AppendSeq(tasks, k.held.lists[i].tasks.all())
	}
	for _, t := range append(slices.AppendSeq(tasks, k.retrying.all()), k.youngestFirst()...) {
		if e.tryCancel(slot{}, t) {
			cancelled++
		}
	}
	return cancelled
}

// youngestFirst returns the tasks that are out, in the order in which to take them away, so that no permit is passed among them.
func (k *keyState) youngestFirst() (tasks []*task) {
	for n := k.out.Back(); n != nil; n = n.Prev() {
		tasks = append(tasks, n.Value.task)
	}
	return tasks
}

func (q *Queue) tracksKeys() bool { return q.perKey > 0 || q.keys.Len() > 0 }

// trackKeys ties each task that the queue has to its key, unless that has been done.
func (q *Queue) trackKeys() {
	if q.tracksKeys() {
		return
	}
	q.giveLanes()
	if q.counts.running() > 0 {
		for w := range q.e.runningWorkers() {
			if t := w.task; t.spec.queue == q && t.hasOwnSpec() { // track would replace the spec of any other, which its worker reads without the lock.
				q.track(t).out.PushBack(t.spec.member)
			}
		}
	}
	trackAll := func(tasks *taskList) {
		for t := range tasks.all() {
			q.track(t).out.PushBack(t.spec.member)
		}
	}
	trackAll(&q.awaited)
	trackAll(&q.permitted)
	for l := range q.lanes.all() {
		trackAll(&l.claimed)
		for i := range l.ranks.lists {
			trackAll(&l.ranks.lists[i].tasks)
		}
	}
	for q.retrying.len > 0 {
		t := q.retrying.pop()
		q.track(t).retrying.push(t)
	}
}

// track ties a task to its key. The caller puts it in one of the lists.
func (q *Queue) track(t *task) *keyState {
	if !t.hasOwnSpec() {
		t.spec = new(q.plain)
	}
	if t.spec.member == nil {
		t.spec.member = new(collection.Node[member])
	}
	k := q.stateOf(t.spec.key)
	t.spec.member.Value = member{t, k}
	return k
}

// stateOf makes the state if need be.
func (q *Queue) stateOf(key string) *keyState {
	k := q.keys.Get(key)
	if k != nil {
		return k
	}
	if last := len(q.spareKeys) - 1; last >= 0 {
		k, q.spareKeys = q.spareKeys[last], q.spareKeys[:last]
	} else {
		k = &keyState{queue: q}
	}
	k.name = key
	q.keys.Put(key, k)
	return k
}

// key returns nil for a task that is not tracked.
func (t *task) key() *keyState {
	if t.spec.member == nil {
		return nil
	}
	return t.spec.member.Value.key
}

// rankOf returns the priority that a task has among those of its key.
func (k *keyState) rankOf(t *task) int {
	if k.queue.ordered {
		return 0
	}
	return t.spec.priority
}

// add takes a task that is new, or due for a retry.
func (k *keyState) add(t *task, isRetry bool) {
	if k.held.isEmpty() && k.hasRoom() {
		k.letOut(t)
		return
	}
	k.hold(t, isRetry && k.queue.ordered)
	if k.paused && k.queue.e.phase != open {
		k.dropHeld()
		return
	}
	k.advance()
	k.overtake(t)
}

func (k *keyState) hold(t *task, first bool) {
	t.place, t.hasTime = inKey, false
	if tasks := k.held.of(k.rankOf(t)); first {
		tasks.pushFront(t)
	} else {
		tasks.push(t)
	}
	k.queue.e.reviewOffers(t)
}

// hasRoom reports whether another task may go out.
func (k *keyState) hasRoom() bool {
	q := k.queue
	return !k.paused && k.inCommon == nil && !k.isAtCap() && (!q.ordered || k.retrying.len == 0) && q.e.phase < closing
}

func (k *keyState) isAtCap() bool { return k.queue.perKey > 0 && k.out.Len() >= k.queue.perKey }

func (k *keyState) letOut(t *task) {
	k.out.PushBack(t.spec.member)
	k.queue.enterLane(t)
}

// advance lets out as many tasks as may go, and forgets a key that has nothing left to remember.
func (k *keyState) advance() {
	for t := k.held.first(); t != nil && k.hasRoom(); t = k.held.first() {
		k.held.remove(t, k.rankOf(t))
		k.letOut(t)
	}
	k.callOffer()
	if q := k.queue; k.held.isEmpty() && k.out.Len() == 0 && k.retrying.len == 0 && !k.paused {
		q.e.reviewAll(&k.offers)
		q.keys.Delete(k.name)
		k.name = ""
		if len(q.spareKeys) < mostSpareKeys {
			q.spareKeys = append(q.spareKeys, k)
		}
	}
}

// overtake has the first held task change places with one of lower priority that went out before it came.
// That one keeps its place if it has a permit, or a question for one is under way.
func (k *keyState) overtake(t *task) {
	if !k.queue.hasPriorities || t == nil || t != k.held.first() || k.paused || k.queue.ordered {
		return
	}
	switch lowest := k.lastToStart(func(other *task) bool { return other.place == inLane }); {
	case lowest == nil || lowest.spec.priority >= t.spec.priority:
	case lowest == k.inCommon:
		k.takeBack(lowest)
		k.advance()
	default:
		k.held.remove(t, k.rankOf(t))
		k.letOut(t)
		k.takeBack(lowest)
	}
}

// lastToStart returns the youngest of the lowest priority among the chosen tasks that are out, or nil.
func (k *keyState) lastToStart(chosen func(*task) bool) (last *task) {
	for n := k.out.Back(); n != nil && (last == nil || k.queue.hasPriorities); n = n.Prev() {
		if t := n.Value.task; chosen(t) && (last == nil || t.spec.priority < last.spec.priority) {
			last = t
		}
	}
	return last
}

// takeBack makes a task that is out, and has not started, the first held one of its priority.
func (k *keyState) takeBack(t *task) {
	l, permit := k.queue.withdraw(t)
	k.out.Remove(t.spec.member)
	k.hold(t, true)
	l.passOn(permit)
}

// untrack is for a task that ends, and has left its list of held or retrying ones if it was in one.
func (t *task) untrack(wasOut bool) {
	if t.spec.member != nil {
		t.leaveKey(wasOut)
	}
}

func (t *task) leaveKey(wasOut bool) {
	k := t.key()
	if wasOut {
		k.out.Remove(t.spec.member)
	}
	t.spec.member.Value = member{}
	k.advance()
}

// retryList returns the list that a task is in while it waits for its next attempt.
func (q *Queue) retryList(t *task) *taskList {
	if k := t.key(); k != nil {
		return &k.retrying
	}
	return &q.retrying
}

// awaitRetry is for a task whose run has failed. Under Ordered, the others of its key wait for it.
func (q *Queue) awaitRetry(t *task) {
	q.retryList(t).push(t)
	if k := t.key(); k != nil {
		k.out.Remove(t.spec.member)
		k.advance()
	}
}

// leaveRetries is for a task that ends while it waits for its next attempt.
func (q *Queue) leaveRetries(t *task) {
	q.retryList(t).remove(t)
	t.untrack(false)
}

// dropHeld drops the held tasks of all keys, or of the paused ones.
func (q *Queue) dropHeld(all bool) {
	for _, k := range q.keys.All() {
		if all || k.paused {
			k.dropHeld()
		}
	}
}

// dropHeld drops the held tasks, in order, for Shutdown.
func (k *keyState) dropHeld() {
	for t := k.held.first(); t != nil; t = k.held.first() {
		k.queue.drop(t, ErrClosed)
	}
}
