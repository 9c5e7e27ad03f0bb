// Package program builds and runs the example programs, for tests.
package program

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Run runs the main package in a folder with the given input, and fails the test unless it succeeds and its output matches want.
// Under -short it skips the test, as the program is not built with the race detector.
func Run(t *testing.T, dir string, args []string, input, want string) {
	t.Helper()
	if testing.Short() {
		t.Skip("no program is run under -short")
	}
	// PAWL_TEST_EXEC names an emulator, as go test's -exec does.
	run := exec.CommandContext(t.Context(), "go", append([]string{"run", "-C", dir, "-exec=" + os.Getenv("PAWL_TEST_EXEC"), "."}, args...)...)
	run.Stdin = strings.NewReader(input)
	output, err := run.CombinedOutput()
	if err != nil || !regexp.MustCompile(want).Match(output) {
		t.Errorf("got the error %v and this output, want one that matches %q:\n%s", err, want, output)
	}
}
