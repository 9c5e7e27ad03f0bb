package executor

import (
	"runtime"
	"time"
)

// This file is the path of submitted tasks that have no record.

const (
	briefTask   = 500 * time.Nanosecond
	longBacklog = 256
	// standByYields takes about as long as one worker needs for a long backlog of brief tasks.
	standByYields = 128
)

func (w *worker) borrowRecord(s slot) *task {
	if t := s.record(); t != nil {
		return t
	}
	w.slot, w.standIn.run, w.standIn.spec = s, s.block.runs[s.index], &plain
	return &w.standIn
}

// returnRecord gives a task that has run a record of its own, if it failed or someone has asked about it meanwhile.
func (w *worker) returnRecord() {
	if s := w.slot; w.outcome.Err != nil || s.record() != nil {
		w.task = s.task()
	} else {
		s.block.runs[s.index] = nil
	}
	w.slot.block = nil
}

// sprint follows a task without a record. While nothing happens but that one such task succeeds and another is next,
// it does the net effect of settle, seek and start. It returns, like a step, as soon as anything else does.
func (w *worker) sprint(err error) error {
	e := w.e
	for ; err == nil; err = w.standIn.run(e.alive.ctx) {
		now := e.recently()
		if !e.mu.TryLock() {
			break
		}
		b := w.slot.block
		if b.records != nil || e.backlog.len == 0 || e.due.len > 0 || e.turns.Len() > 0 || e.timers.Due(now) || !e.backlog.isAt(b) {
			e.mu.Unlock()
			break
		}
		b.runs[w.slot.index] = nil
		e.stats.RunTime.record(max(now-w.started, 0))
		e.stats.Succeeded++
		e.stats.Pending--
		e.unfinished--
		e.room++
		e.backlog.len--
		w.slot.index, w.standIn.run, w.started = b.taken, b.runs[b.taken], now
		b.taken++
		// Work was left and still is, so whoever could be hired has been. Only the room can call for anyone.
		if e.admitting.Len() > 0 {
			e.unlock()
		} else {
			e.mu.Unlock()
		}
	}
	return err
}

// standBy keeps a worker out of the way of another: tasks that are briefer than a handover of the lock go fastest on one.
// It comes back as the worker that is starting, in case the other blocks, or ends if there is one already.
func (w *worker) standBy() error {
	e := w.e
	if e.starting {
		e.workers--
		e.unlock()
		return nil
	}
	e.starting = true
	e.unlock()
	for range standByYields {
		runtime.Gosched()
	}
	w.next = (*worker).begin
	return nil
}
