package executor

// This file is the short path of plain tasks: those that were submitted without options, and that nobody has asked about.
// Such a task has no record of its own, only its function in a slot of the backlog. The worker runs it under a stand-in record.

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

// record returns that of the running task, which for a plain task it makes.
func (w *worker) record() *task {
	if w.slot.block != nil {
		return w.slot.task()
	}
	return w.task
}

// isCancelled reports whether the running task has been cancelled. For a plain task, Cancel marks the slot's record and not the stand-in.
func (w *worker) isCancelled() bool {
	if w.slot.block != nil && w.slot.record() != nil {
		return w.slot.record().stopped
	}
	return w.task.stopped
}

// runPlainTasks is given the error of a plain task that has run. For as long as each succeeds and another is next, it runs them
// with only the net effect of settle, seek and start. As soon as anything else happens, it returns the last one's error.
func (w *worker) runPlainTasks(err error) error {
	e := w.e
	for ; err == nil; err = w.standIn.run(w.current()) {
		now := e.recently()
		if !e.mu.TryLock() {
			break
		}
		b := w.slot.block
		if b.records != nil || e.backlog.len == 0 || e.due.len > 0 || e.turns.Len() > 0 || e.timers.Due(now) || !e.backlog.isAt(b) ||
			e.workers > e.maxWorkers || e.usablePermits > 0 {
			e.mu.Unlock()
			break
		}
		b.runs[w.slot.index] = nil
		took := max(now-w.started, 0)
		e.counts.runTime.record(took)
		e.noteRun(took)
		e.countPlainRun()
		e.backlog.len--
		w.slot.index, w.standIn.run, w.started = b.taken, b.runs[b.taken], now
		b.taken++
		w.beginRun()
		// There was work left before too, so unlock has no worker to start. It is needed only for a producer that waits for room.
		if e.admitting.Len() > 0 {
			e.unlock()
		} else {
			e.mu.Unlock()
		}
	}
	return err
}
