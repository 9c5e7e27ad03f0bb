package snippets

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

func pages() []string { return append(check.Must(filepath.Glob("../../*.md")), "../../../README.md") }

func read(path string) string { return string(check.Must(os.ReadFile(path))) }

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

// goCommand runs the go command in this folder, with a source in place of one of its files.
func goCommand(t *testing.T, name, source, verb string, args ...string) string {
	file, overlay := filepath.Join(t.TempDir(), name), filepath.Join(t.TempDir(), "overlay.json")
	check.Must(0, os.WriteFile(file, []byte(source), 0o600))
	check.Must(0, os.WriteFile(overlay, check.Must(json.Marshal(map[string]map[string]string{"Replace": {name: file}})), 0o600))
	output, _ := exec.CommandContext(t.Context(), "go", append([]string{verb, "-overlay", overlay}, args...)...).CombinedOutput()
	return string(output)
}

func TestProgramsOfTheReadmeWork(t *testing.T) {
	programs := goBlock.FindAllStringSubmatch(read("../../../README.md"), -1)
	check.Equal(t, "the first's output", goCommand(t, "main.go", programs[0][1], "run", "main.go"), "true\ntrue\ntrue\nfalse\ngo\n")
	for _, program := range programs[1:] {
		check.Equal(t, "the compiler's output", goCommand(t, "main.go", program[1], "vet", "main.go"), "")
	}
}

func TestSnippetsCompile(t *testing.T) {
	source, count := read("given.go"), 0
	for _, page := range pages() {
		text := read(page)
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			if strings.HasPrefix(text[at[2]:], "package main") {
				continue
			}
			count++
			source += fmt.Sprintf("\nfunc snippet%d() {\n//line %s:%d\n%s}\n", count, page, strings.Count(text[:at[2]], "\n")+1, text[at[2]:at[3]])
		}
	}
	// This last one must be found wanting, or the compiler did not get as far as the types.
	source += "\nvar _ = sentinel\n"
	output := goCommand(t, "given.go", source, "build", "-gcflags=-e", ".")
	// A snippet may leave a value unused.
	faults := regexp.MustCompile(`(?m)^(#.*|.*: declared and not used: .*)\n`).ReplaceAllString(output, "")
	if count == 0 || strings.Count(faults, "\n") != 1 || !strings.Contains(faults, "undefined: sentinel") {
		t.Errorf("in %d snippets:\n%s", count, faults)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(read(page), -1) {
			target := filepath.Join(filepath.Dir(page), link[1])
			if link[1] == "" {
				target = page
			}
			heading := regexp.MustCompile(`(?mi)^#+ ` + strings.ReplaceAll(link[2], "-", "[ -]") + `$`)
			if _, err := os.Stat(target); link[0] != "]()" && (err != nil || link[2] != "" && !heading.MatchString(strings.ReplaceAll(read(target), "/", ""))) {
				t.Errorf("%s: %s leads nowhere", page, link[0])
			}
		}
	}
}
