//go:build unix && !linux

package redisserver

import "syscall"

var endWithParent *syscall.SysProcAttr
