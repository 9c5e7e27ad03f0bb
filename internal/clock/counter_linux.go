//go:build (amd64 || arm64) && !purego

package clock

import (
	"os"
	"runtime"
)

// cycles reads the processor's counter, perhaps ahead of earlier instructions.
func cycles() uint64

// orderedCycles reads it after them.
func orderedCycles() uint64

// counterIsSound reports whether the kernel keeps its own time by the counter. It does so only while
// the counter runs at one speed and agrees on all cores.
func counterIsSound() bool {
	source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return string(source) == map[string]string{"amd64": "tsc\n", "arm64": "arch_sys_counter\n"}[runtime.GOARCH]
}
