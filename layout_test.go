package pawl_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

const module = "github.com/pawl/pawl"

// sources parses every Go file of the repository, whatever its module and its build tags.
func sources(t *testing.T) (*token.FileSet, map[string]*ast.File) {
	positions, files := token.NewFileSet(), map[string]*ast.File{}
	check.Is(t, fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case strings.HasSuffix(name, ".go"):
			files[name], err = parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
		}
		return err
	}), nil)
	return positions, files
}

// importRules reads the manual's table: for each folder, those that it may import besides its own.
func importRules() map[string][]string {
	manual := string(check.Must(os.ReadFile("docs/architecture.md")))
	rules := map[string][]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\|[^|\n]+\\| (`[^|\n]+`) \\|$").FindAllStringSubmatch(manual, -1) {
		rules[row[1]] = strings.Split(strings.ReplaceAll(row[2], "`", ""), ", ")
	}
	return rules
}

// isBelow reports whether a folder is top, or lies in it. The root has nothing below it.
func isBelow(folder, top string) bool { return folder == top || strings.HasPrefix(folder, top+"/") }

// isProduct reports whether a file is compiled into the programs of users.
func isProduct(name string) bool {
	return !strings.HasSuffix(name, "_test.go") && !slices.ContainsFunc(strings.Split(name, "/"), func(folder string) bool {
		return slices.Contains([]string{"api", "bench", "docs", "examples", "fuzz", "recipes", "redistest", "testkit"}, folder)
	})
}

func TestPackagesImportOnlyWhatTheManualSays(t *testing.T) {
	rules := importRules()
	_, files := sources(t)
	for name, file := range files {
		if !isProduct(name) {
			continue
		}
		row := path.Dir(name)
		for rules[row] == nil && strings.Contains(row, "/") {
			row = path.Dir(row)
		}
		if rules[row] == nil {
			t.Errorf("%s is in no row of the table in docs/architecture.md", name)
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			rest, ours := strings.CutPrefix(imported, module)
			folder := path.Clean("./" + rest)
			allowed := isBelow(folder, row) || slices.ContainsFunc(rules[row], func(top string) bool { return isBelow(folder, top) })
			if imported == "C" || ours && (!allowed || !isProduct(folder)) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
}

func TestRootModuleNeedsOnlyTwoOthers(t *testing.T) {
	modules := check.Must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Path}}", "all").Output())
	check.Same(t, "modules", strings.Fields(string(modules)), module, "github.com/klauspost/cpuid/v2", "golang.org/x/sys")
}

// The header of an if or a switch may declare what its condition needs, and nothing else.
func TestNoHeaderHidesAnAssignment(t *testing.T) {
	positions, files := sources(t)
	for _, file := range files {
		for node := range ast.Preorder(file) {
			var header ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				header = node.Init
			case *ast.SwitchStmt:
				header = node.Init
			}
			if assignment, ok := header.(*ast.AssignStmt); header != nil && (!ok || assignment.Tok != token.DEFINE) {
				t.Errorf("%v: move this statement out of the header", positions.Position(header.Pos()))
			}
		}
	}
}
