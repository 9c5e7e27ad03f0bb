//go:build unix

// Package redisserver runs real Redis servers on loopback, for tests.
//
// The program is redis-server on the PATH, or that named by PAWL_REDIS_SERVER, such as valkey-server.
package redisserver

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// Server is one process, which ends with its test.
type Server struct {
	Addr string

	t       testing.TB
	args    []string
	log     string
	process *exec.Cmd
}

// Start runs a server with the given arguments. If there is no program, it skips the test, or fails it in CI.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, nil, append([]string{"--save", "", "--repl-diskless-sync-delay", "0"}, args...))
}

// StartSentinel runs a Sentinel with the given lines of configuration. Debian's redis-sentinel is this same program under another name.
func StartSentinel(t testing.TB, lines ...string) *Server {
	t.Helper()
	file := filepath.Join(t.TempDir(), "sentinel.conf")
	check.Must(0, os.WriteFile(file, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return start(t, []string{file, "--sentinel"}, nil)
}

// start puts the arguments that all servers have between first and last.
func start(t testing.TB, first, last []string) *Server {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("PAWL_REDIS_SERVER"), "redis-server"))
	if err != nil && os.Getenv("CI")+os.Getenv("PAWL_REDIS_SERVER") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%v; install it with: sudo apt-get install redis-server", err)
	}
	dir, port := t.TempDir(), freePort()
	s := &Server{Addr: "127.0.0.1:" + port, t: t, log: filepath.Join(dir, "log")}
	s.args = slices.Concat([]string{program}, first, []string{"--bind", "127.0.0.1", "--port", port, "--dir", dir, "--logfile", s.log}, last)
	t.Cleanup(s.Kill)
	s.Run()
	return s
}

var portsTried atomic.Int64

// busOffset is how far above its port a server of a cluster listens for the others.
const busOffset = 10000

// freePort stays below the range that the kernel deals to clients, so a port is still free when its server restarts.
func freePort() string {
	for {
		port := 12000 + (os.Getpid()*211+int(portsTried.Add(1)))%busOffset
		if isFree(port) && isFree(port+busOffset) {
			return strconv.Itoa(port)
		}
	}
}

func isFree(port int) bool {
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
	return err == nil && listener.Close() == nil
}

// Run starts the process, after a Kill, and waits until it listens.
func (s *Server) Run() {
	s.process = exec.Command(s.args[0], s.args[1:]...)
	s.process.SysProcAttr = endWithParent
	if err := s.process.Start(); err != nil {
		s.t.Fatal(err)
	}
	check.Eventually(s.t, func() error {
		conn, err := net.Dial("tcp", s.Addr)
		if err != nil {
			log, _ := os.ReadFile(s.log) // It only adds to the error.
			return fmt.Errorf("%w\n%s", err, log)
		}
		return conn.Close()
	})
}

// Kill ends the process at once.
func (s *Server) Kill() {
	if s.process != nil && s.process.ProcessState == nil {
		s.signal(syscall.SIGKILL)
		_ = s.process.Wait() // It reports the signal.
	}
}

// Freeze stops the process, whose sockets stay open.
func (s *Server) Freeze() { s.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) {
	if err := s.process.Process.Signal(signal); err != nil {
		s.t.Error(err)
	}
}
