// Package recipes has code to copy: each file puts pawl in front of one library, and needs none of the others.
// The module is not published. docs/routers.md explains the recipes, and the tests run them against the real libraries.
package recipes
