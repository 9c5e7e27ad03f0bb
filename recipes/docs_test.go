package recipes

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

// A block of the page names a file after its language, and has lines that follow each other there.
func TestThePageQuotesTheRecipes(t *testing.T) {
	read := func(path string) string {
		return regexp.MustCompile(`(?m)^\t+`).ReplaceAllString(string(check.Must(os.ReadFile(path))), "")
	}
	blocks := regexp.MustCompile("(?s)```go (\\S+)(\n.*?)```").FindAllStringSubmatch(read("../docs/routers.md"), -1)
	check.Equal(t, "the page has blocks", len(blocks) > 0, true)
	for _, block := range blocks {
		if !strings.Contains(read("../"+block[1]), block[2]) {
			t.Errorf("%s does not have:%s", block[1], block[2])
		}
	}
}
