package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// description collects the lines of one package.
type description struct {
	pkg   *types.Package
	lines []string
}

func features(p *types.Package) []string {
	d := description{pkg: p}
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			d.add("const %s %s = %s", name, d.spell(object.Type()), object.Val().ExactString())
		case *types.Var:
			d.add("var %s %s", name, d.spell(object.Type()))
		case *types.Func:
			d.add("func %s%s%s", name, d.typeParams(object.Signature().TypeParams()), d.signature(object.Signature()))
		case *types.TypeName:
			d.addType(object)
		}
	}
	return d.lines
}

func (d *description) add(format string, args ...any) {
	d.lines = append(d.lines, d.pkg.Name()+": "+fmt.Sprintf(format, args...))
}

func (d *description) addType(object *types.TypeName) {
	name := object.Name()
	if object.IsAlias() {
		d.add("type %s = %s", name, d.spell(types.Unalias(object.Type())))
		return
	}
	named := object.Type().(*types.Named)
	declared := name + d.typeParams(named.TypeParams())
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		d.add("type %s struct", declared)
		d.addFields(name, underlying)
		if types.Comparable(named) {
			d.add("type %s is comparable", name)
		}
	case *types.Interface:
		d.add("type %s interface { %s }", declared, methodsToImplement(underlying))
	default:
		d.add("type %s %s", declared, d.spell(underlying))
	}
	// A method of the value is listed for the pointer too, so that to move one to the value is an addition.
	for receiver, t := range map[string]types.Type{name: named, "*" + name: types.NewPointer(named)} {
		for method := range types.NewMethodSet(t).Methods() {
			if method.Obj().Exported() {
				d.add("type %s has method (%s) %s%s", name, receiver, method.Obj().Name(), d.signature(method.Type().(*types.Signature)))
			}
		}
	}
}

func (d *description) addFields(name string, s *types.Struct) {
	for field := range s.Fields() {
		inner, isStruct := field.Type().Underlying().(*types.Struct)
		switch {
		case field.Exported() && field.Embedded():
			d.add("type %s embeds %s", name, d.spell(field.Type()))
		case field.Exported():
			d.add("type %s has field %s %s", name, field.Name(), d.spell(field.Type()))
		case field.Embedded() && isStruct:
			d.addFields(name, inner)
		}
	}
}

func methodsToImplement(i *types.Interface) string {
	var names []string
	for method := range i.Methods() {
		if !method.Exported() {
			return "unexported methods" // Nobody else can implement it, so it may grow.
		}
		names = append(names, method.Name())
	}
	return strings.Join(names, ", ")
}

// spell writes a type without the names of parameters, or of unexported types.
func (d *description) spell(t types.Type) string {
	switch t := t.(type) {
	case *types.Signature:
		return "func" + d.signature(t)
	case *types.Pointer:
		return "*" + d.spell(t.Elem())
	case *types.Slice:
		return "[]" + d.spell(t.Elem())
	case *types.Named:
		if t.Obj().Pkg() != nil && !t.Obj().Exported() {
			return "unexported"
		}
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == d.pkg {
			return ""
		}
		return p.Name()
	})
}

func (d *description) signature(s *types.Signature) string {
	params, results := d.spellAll(s.Params()), d.spellAll(s.Results())
	if last := len(params) - 1; s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := "(" + strings.Join(params, ", ") + ")"
	if len(results) > 1 {
		return text + " (" + strings.Join(results, ", ") + ")"
	}
	return strings.Join(slices.Insert(results, 0, text), " ")
}

func (d *description) spellAll(tuple *types.Tuple) (spelt []string) {
	for v := range tuple.Variables() {
		spelt = append(spelt, d.spell(v.Type()))
	}
	return spelt
}

func (d *description) typeParams(list *types.TypeParamList) string {
	var params []string
	for p := range list.TypeParams() {
		params = append(params, p.Obj().Name()+" "+d.spell(p.Constraint()))
	}
	if params == nil {
		return ""
	}
	return "[" + strings.Join(params, ", ") + "]"
}
