package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"slices"
	"testing"

	"github.com/pawl/pawl/internal/testkit/check"
)

func featuresOf(source string) []string {
	files := token.NewFileSet()
	file := check.Must(parser.ParseFile(files, "p.go", "package p; "+source, 0))
	return features(check.Must(new(types.Config).Check("p", files, []*ast.File{file}, nil)))
}

func TestOnlyABreakTakesALineAway(t *testing.T) {
	for _, change := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F(a int) {}", "func F(b int) {}; func G() {}", false},
		{"func F(a int) {}", "func F(a int64) {}", true},
		{"func F(a []int) {}", "func F(a ...int) {}", true},
		{"func F[K any]() {}", "func F[K comparable]() {}", true},
		{"const C = 1", "const C = 2", true},
		{"var V int", "var V uint", true},
		{"type T struct{ A int }", "type T struct{ A, B, c int }", false},
		{"type T struct{ A int }", "type T struct{ A int; b []int }", true},
		{"type T struct{ u }; type u struct{ A int }", "type T struct{ u }; type u struct{ B int }", true},
		{"type T int; func (*T) M() {}", "type T int; func (T) M() {}", false},
		{"type T int; func (T) M() {}", "type T int; func (*T) M() {}", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"type I interface{ M() }", "type I interface{ M(int) }", true},
		{"type I interface{ M(); m() }", "type I interface{ M(); N(); m() }", false},
		{"type O func(*a); type a int", "type O func(*b); type b int", false},
	} {
		after := featuresOf(change.after)
		lost := slices.ContainsFunc(featuresOf(change.before), func(line string) bool { return !slices.Contains(after, line) })
		check.Equal(t, "a line is lost from "+change.before+" to "+change.after, lost, change.breaks)
	}
}
