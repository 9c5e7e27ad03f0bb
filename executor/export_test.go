package executor

import "time"

// SetWallClock gives a new executor a wall clock that can step, which that of a synctest bubble cannot.
func (e *Executor) SetWallClock(read func() time.Time) { e.wall = wallClock{read: read, canStep: true} }
