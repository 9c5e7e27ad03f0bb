//go:build unix

package pawlriver_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pawl/pawl/internal/testkit/check"
)

// startPostgres runs a server on loopback until the test ends, and returns its URL. If there is no program, it skips the test, or fails it in CI.
func startPostgres(t *testing.T) string {
	t.Helper()
	initdb, err := exec.LookPath("initdb")
	if debian := check.Must(filepath.Glob("/usr/lib/postgresql/*/bin/initdb")); err != nil && len(debian) > 0 {
		initdb, err = debian[len(debian)-1], nil
	}
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%v; install it with: sudo apt-get install postgresql", err)
	}
	dir := check.Must(os.MkdirTemp("", "pawl-postgres")) //nolint:usetesting // Another user cannot enter the parent of a TempDir.
	t.Cleanup(func() { check.Is(t, os.RemoveAll(dir), nil) })
	owner := new(syscall.SysProcAttr)
	if os.Geteuid() == 0 { // PostgreSQL does not run as root.
		nobody := check.Must(user.Lookup("nobody"))
		uid, gid := check.Must(strconv.Atoi(nobody.Uid)), check.Must(strconv.Atoi(nobody.Gid))
		owner.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		check.Must(0, os.Chown(dir, uid, gid))
	}
	command := func(name string, args ...string) *exec.Cmd {
		c := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(initdb), name), append([]string{"-D", dir}, args...)...)
		c.Dir, c.SysProcAttr, c.Cancel = dir, owner, func() error { return c.Process.Signal(syscall.SIGQUIT) }
		return c
	}
	if output, err := command("initdb", "--no-sync", "--auth=trust", "--username=test", "--locale=C").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	listener := check.Must(net.Listen("tcp", "127.0.0.1:0"))
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	check.Must(0, listener.Close())
	server := command("postgres", "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
	check.Must(0, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // It reports the end of the context.
	url := "postgres://test@127.0.0.1:" + port + "/postgres?sslmode=disable"
	check.Eventually(t, func() error {
		conn, err := pgx.Connect(t.Context(), url)
		if err == nil {
			err = errors.Join(conn.Ping(t.Context()), conn.Close(t.Context()))
		}
		return err
	})
	return url
}
