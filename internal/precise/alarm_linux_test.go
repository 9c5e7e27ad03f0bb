package precise

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pawl/pawl/internal/testkit/check"
)

func TestAlarmsShareNoTimerAndDoWithoutOne(t *testing.T) {
	alarms := make([]Alarm, len(kernelTimers)+1)
	seen := map[*kernelTimer]bool{}
	for i := range alarms {
		alarms[i].Set(longest)
		defer alarms[i].Release()
		seen[alarms[i].timer] = true
	}
	check.Equal(t, "distinct timers, and one alarm with none", len(seen), len(alarms))
	alarms[0].Set(longest + 1)
	check.Equal(t, "a long wait gives its timer back", alarms[0].timer, nil)
}

func TestAlarmMakesItsDescriptorReadable(t *testing.T) {
	var alarm Alarm
	defer alarm.Release()
	alarm.Set(time.Microsecond)
	descriptors := []unix.PollFd{{Fd: int32(alarm.timer.fd), Events: unix.POLLIN}}
	ready, err := unix.Poll(descriptors, 10_000)
	for errors.Is(err, unix.EINTR) {
		ready, err = unix.Poll(descriptors, 10_000)
	}
	check.Equal(t, "ready", ready, 1)
}
