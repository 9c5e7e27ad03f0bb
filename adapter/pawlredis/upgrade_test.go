//go:build unix

package pawlredis

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/pawl/pawl/adapter/pawlredis/internal/redistest"
	"github.com/pawl/pawl/internal/testkit/check"
)

// lastOfFormat2 is the last commit that wrote that version of the stored format.
const lastOfFormat2 = "f053886"

func TestLongFleetRollsFromTheLastRelease(t *testing.T) {
	needsLong(t)
	dir := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-ec", `
		go build -o "$1/new" ./testdata/node
		git -C ../.. archive "$2" | tar -x -C "$1"
		cp -r testdata/node "$1/adapter/pawlredis/node"
		go -C "$1/adapter/pawlredis" build -o "$1/old" ./node`, "sh", dir, lastOfFormat2)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("the nodes need a clone with its history: %v\n%s", err, output)
	}
	s := redistest.Start(t)
	start := func(version string) (stop func()) {
		node := exec.CommandContext(t.Context(), filepath.Join(dir, version), s.Addr)
		node.Stderr = os.Stderr
		input := check.Must(node.StdinPipe())
		check.Must(0, node.Start())
		return func() { check.Is(t, closeAndWait(input, node), nil) }
	}
	began := time.Now()
	fleet := []func(){start("old"), start("old"), start("old")}
	for i := range fleet {
		time.Sleep(2 * time.Second)
		fleet[i]()
		fleet[i] = start("new")
	}
	time.Sleep(2 * time.Second)
	for _, stop := range fleet {
		stop()
	}
	seconds := time.Since(began).Seconds()
	for key, most := range map[string]float64{"exact": 200 + 400*seconds, "prepaid": 200 + 400*seconds, "planned": 200 + 200*seconds, "credit": 2000} {
		admitted := check.Must(s.Admin.Get(ctx, key).Float64())
		t.Logf("%s: %.0f of at most %.0f", key, admitted, most)
		check.Equal(t, fmt.Sprint(key, " is within its limit, and near it"), admitted <= most && admitted >= 0.8*most, true)
	}
	check.Equal(t, "leases left", s.Admin.ZCard(ctx, "pawl:leases:leases:").Val(), 0)
}

func closeAndWait(input io.Closer, node *exec.Cmd) error {
	_ = input.Close() // Wait tells of any failure.
	return node.Wait()
}
