package logs

import (
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	timePlace, noPlace = -2, -1
	// mostNames bounds the names of fields that are remembered.
	mostNames = 1024
)

// jsonParser reads a line that is one object. The fields of an object within it have names such as header.accept.
type jsonParser struct {
	reader *Reader
	places map[string]int
}

func newJSONParser(r *Reader) *jsonParser { return &jsonParser{r, map[string]int{}} }

func (p *jsonParser) placeOf(name string) int {
	place, ok := p.places[name]
	if ok {
		return place
	}
	place = p.reader.indexOf(name)
	if isTimeName(name) {
		place = timePlace
	}
	if len(p.places) < mostNames {
		p.places[strings.Clone(name)] = place
	}
	return place
}

func (p *jsonParser) parse(line string, values []string) (time string, _ error) {
	if line[0] != '{' || !gjson.Valid(line) {
		return "", errors.New("it is not a JSON object")
	}
	take := func(name string, value *gjson.Result) {
		text := value.Raw // A number keeps all its digits.
		if value.Type == gjson.String || value.Type == gjson.Null {
			text = value.Str
		}
		switch place := p.placeOf(name); place {
		case timePlace:
			time = text
		case noPlace:
		default:
			values[place] = text
		}
	}
	gjson.Parse(line).ForEach(func(name, value gjson.Result) bool {
		if !value.IsObject() {
			take(name.Str, &value)
			return true
		}
		value.ForEach(func(inner, value gjson.Result) bool {
			take(name.Str+"."+inner.Str, &value)
			return true
		})
		return true
	})
	return time, nil
}
