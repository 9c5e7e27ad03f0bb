package redisserver

import "syscall"

// endWithParent keeps a test that crashes from leaving a server behind.
var endWithParent = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
