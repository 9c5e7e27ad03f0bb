// Package program starts other processes for tests: the example programs, and the test itself.
package program

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// Run runs the main package in a folder with the given input, and fails the test unless it succeeds and its output matches want.
// Under -short it skips the test, as the program is not built with the race detector.
func Run(t *testing.T, dir string, args []string, input, want string) {
	t.Helper()
	if testing.Short() {
		t.Skip("no program is run under -short")
	}
	run := exec.CommandContext(t.Context(), "go", append([]string{"run", "-C", dir, "-exec=" + emulator(), "."}, args...)...)
	run.Stdin = strings.NewReader(input)
	output, err := run.CombinedOutput()
	if err != nil || !regexp.MustCompile(want).Match(output) {
		t.Errorf("got the error %v and this output, want one that matches %q:\n%s", err, want, output)
	}
}

// Self returns the command that starts the test's own binary again. It is killed when the test ends.
func Self(t *testing.T, args ...string) *exec.Cmd {
	words := slices.Concat(strings.Fields(emulator()), []string{check.Must(os.Executable())}, args)
	return exec.CommandContext(t.Context(), words[0], words[1:]...)
}

// emulator is what go test has been given as -exec, if anything.
func emulator() string { return os.Getenv("PAWL_TEST_EXEC") }
