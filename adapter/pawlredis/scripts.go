package pawlredis

import (
	"embed"
	"strings"
	"text/template"

	"github.com/pawl/pawl/adapter/pawlredis/internal/batcher"
)

// The bytes in an answer of each script. That of layers.lua has layerAnswer for each layer.
const limiterAnswer, accountAnswer, layerAnswer, leaseAnswer = 7 * 8, 13 * 8, 14 * 8, 2 * 8

// maxLayers is the most checks that pawl.DecideAll takes.
const maxLayers = 64

//go:embed lua
var luaFiles embed.FS

// scripts is the Lua that a node runs.
type scripts struct {
	limiter, account, leases *batcher.Script
	// layers has the one script for each number of layers.
	layers [maxLayers + 1]*batcher.Script
}

var usualScripts = newScripts(func(source string) string { return source })

// newScripts passes each source through edit, by which a test sets the server's clock.
func newScripts(edit func(source string) string) *scripts {
	s := &scripts{
		limiter: batcher.NewScript(edit(assemble("limiter.lua")), limiterAnswer, undoTake),
		account: batcher.NewScript(edit(assemble("account.lua")), accountAnswer, undoSpend),
		leases:  batcher.NewScript(edit(assemble("leases.lua")), leaseAnswer, undoLease),
	}
	source := edit(assemble("layers.lua"))
	for count := range s.layers {
		s.layers[count] = batcher.NewScript(source, count*layerAnswer, undoLayers)
	}
	return s
}

// assemble returns a Lua file with those that it names put in their places, as a script cannot import.
func assemble(name string) string {
	var script strings.Builder
	files := template.Must(template.New(name).Delims("--[[", "]]").ParseFS(luaFiles, "lua/*.lua"))
	template.Must(files, files.Execute(&script, nil))
	return script.String()
}
