package pawlredis

import (
	"embed"
	"strings"

	"github.com/pawl/pawl/adapter/pawlredis/internal/courier"
)

//go:embed lua
var luaFiles embed.FS

var (
	limiterLua = joinLua("base", "shortcut", "numbers", "bucket", "window", "change", "limiter")
	accountLua = joinLua("base", "numbers", "bucket", "account")

	limiterScript = courier.NewScript(limiterLua, true)
	accountScript = courier.NewScript(accountLua, false)
)

// joinLua puts files end to end, as a script cannot import.
func joinLua(names ...string) string {
	var script strings.Builder
	for _, name := range names {
		text, _ := luaFiles.ReadFile("lua/" + name + ".lua") // They are embedded, and every test runs them.
		script.Write(text)
	}
	return script.String()
}
