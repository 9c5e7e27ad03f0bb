// Features prints the API of the module in a folder, a sorted line for each thing that a program can rely on.
//
// A change that breaks a program takes a line away, and one that does not only adds lines. So a line leaves out what is free
// to change, such as the names of parameters, and an interface that others can implement has all its methods in one line.
package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: features FOLDER")
	}
	packages, err := publicPackages(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var lines []string
	for _, p := range packages {
		lines = append(lines, features(p)...)
	}
	slices.Sort(lines)
	fmt.Println(strings.Join(lines, "\n"))
}

// publicPackages compiles the packages of a module that others can import, and returns their types.
func publicPackages(dir string) ([]*types.Package, error) {
	list := exec.Command("go", "list", "-C", dir, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	list.Stderr = os.Stderr
	paths, err := list.Output()
	if err != nil {
		return nil, err
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		export := exec.Command("go", "list", "-C", dir, "-export", "-f", "{{.Export}}", path)
		export.Stderr = os.Stderr
		file, err := export.Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	var packages []*types.Package
	for path := range strings.FieldsSeq(string(paths)) {
		if slices.Contains(strings.Split(path, "/"), "internal") {
			continue
		}
		p, err := compiled.Import(path)
		if err != nil {
			return nil, err
		}
		packages = append(packages, p)
	}
	return packages, nil
}
