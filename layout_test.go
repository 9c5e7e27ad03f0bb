package pawl_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

const module = "github.com/pawl/pawl"

func goList(t *testing.T, args ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestPackagesImportOnlyTheLayersBelow(t *testing.T) {
	allowed := map[string][]string{
		"/atomic":           {},
		"/shard":            {"/atomic"},
		"":                  {"/atomic", "/shard"},
		"/quota":            {""},
		"/timerwheel":       {"/shard"},
		"/executor":         {"", "/timerwheel"},
		"/adapter/pawlhttp": {""},
	}
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}} {{join .CgoFiles " "}}`, "./...") {
		paths := strings.Fields(line)
		layers, public := allowed[strings.TrimPrefix(paths[0], module)]
		for _, path := range paths[1:] {
			local, ours := strings.CutPrefix(path, module)
			if path == "C" || public && ours && !strings.HasPrefix(local, "/internal/") && !slices.Contains(layers, local) {
				t.Errorf("%s imports %s", paths[0], path)
			}
		}
	}
}

func TestRootModuleNeedsOnlyTwoOthers(t *testing.T) {
	check.Same(t, "modules", goList(t, "-m", "-f", "{{.Path}}", "all"), module, "github.com/klauspost/cpuid/v2", "golang.org/x/sys")
}
