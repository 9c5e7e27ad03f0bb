package pawlredis

import (
	"embed"
	"strings"
	"text/template"

	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// The bytes in an answer of each script.
const limiterAnswer, accountAnswer = 7 * 8, 9 * 8

//go:embed lua
var luaFiles embed.FS

var (
	limiterLua = assemble("limiter.lua")
	accountLua = assemble("account.lua")

	limiterScript = batcher.NewScript(limiterLua, limiterAnswer, undoTake)
	accountScript = batcher.NewScript(accountLua, accountAnswer, undoSpend)
)

// assemble returns a Lua file with those that it names put in their places, as a script cannot import.
func assemble(name string) string {
	var script strings.Builder
	files := template.Must(template.New(name).Delims("--[[", "]]").ParseFS(luaFiles, "lua/*.lua"))
	template.Must(files, files.Execute(&script, nil))
	return script.String()
}
