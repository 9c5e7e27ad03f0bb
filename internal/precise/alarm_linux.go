package precise

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// longest is the longest wait worth a system call. Beyond it, a millisecond is under 2% of the wait.
const longest = 50 * time.Millisecond

// kernelTimer is a timerfd that the runtime's poller watches and nobody reads.
type kernelTimer struct {
	// taken gives one Alarm the other fields. Sleepers cannot share: each setting replaces the last.
	taken atomic.Bool
	// file keeps fd open and registered with the poller. It is nil until first use.
	file *os.File
	fd   int
}

// kernelTimers bounds the descriptors that the process spends on precision.
var kernelTimers [4]kernelTimer

// Alarm borrows one of the process's kernel timers. The zero Alarm is ready. It has one owner at a time.
type Alarm struct {
	timer *kernelTimer
}

// Set rouses the poller after d. Call it after setting the runtime timer, so that it cannot come first.
// If no kernel timer is to be had, the wait is as precise as the runtime makes it.
func (a *Alarm) Set(d time.Duration) {
	if d <= 0 || d > longest {
		a.Release()
		return
	}
	if a.timer == nil {
		a.timer = borrow()
		if a.timer == nil {
			return
		}
	}
	// A failure costs only precision.
	_ = unix.TimerfdSettime(a.timer.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil)
}

// Release returns the kernel timer. If that is still set, it rouses the poller once for nothing.
func (a *Alarm) Release() {
	if a.timer != nil {
		a.timer.taken.Store(false)
		a.timer = nil
	}
}

func borrow() *kernelTimer {
	for i := range kernelTimers {
		t := &kernelTimers[i]
		if t.taken.Load() || !t.taken.CompareAndSwap(false, true) {
			continue
		}
		if t.file == nil {
			fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
			if err != nil {
				t.taken.Store(false)
				return nil
			}
			t.file, t.fd = os.NewFile(uintptr(fd), "pawl-timerfd"), fd
		}
		return t
	}
	return nil
}
