package logs

import (
	"cmp"
	"errors"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	// deepest is how many objects may lie around a field.
	deepest = 6
	// dockerPart is the size of the parts into which Docker splits a line.
	dockerPart = 16 << 10
)

var (
	errNotJSON = errors.New("it is not a JSON object")
	errMessage = errors.New("it is a message of the server's, and no request")
)

// object is what a line of JSON has shown of itself.
type object struct {
	row *row
	// name has those of the objects around the present field, as in request.headers.Accept.
	name                             []byte
	format, logger                   string
	hasLevel, hasMessage, hasRequest bool
}

// readJSON sets the fields of a line and returns its format, or else fills in w with the line that it wraps.
func (r *Reader) readJSON(line string, w *wrapped) (format string, _ error) {
	if !gjson.Valid(line) {
		return "", errNotJSON
	}
	if strings.Contains(line, `"stream"`) {
		log, stream := gjson.Get(line, "log"), gjson.Get(line, "stream").Str
		if log.Type == gjson.String && (stream == "stdout" || stream == "stderr") {
			*w = wrapped{dockerName, stream, log.Str, len(log.Str) >= dockerPart && !strings.HasSuffix(log.Str, "\n")}
			return "", nil
		}
	}
	if r.options.Format != nil {
		return "", errNotFormat
	}
	o := object{row: r.row, name: make([]byte, 0, 64)}
	o.read(gjson.Parse(line), 1)
	// Caddy's errors repeat a request that its access log has too.
	isRepeated := o.format == "Caddy" && strings.HasPrefix(o.logger, "http.") && !strings.HasPrefix(o.logger, "http.log.access")
	if isRepeated || o.hasLevel && o.hasMessage && !o.hasRequest {
		return "", errMessage
	}
	return cmp.Or(o.format, jsonName), nil
}

func (o *object) read(members gjson.Result, depth int) {
	outer := len(o.name)
	members.ForEach(func(name, value gjson.Result) bool {
		o.name = append(o.name[:outer], name.Str...)
		if !value.IsObject() {
			o.take(&value)
		} else if depth < deepest {
			o.name = append(o.name, '.')
			o.read(value, depth+1)
		}
		return true
	})
}

// take reads a list, as of a header's values, as its first.
func (o *object) take(value *gjson.Result) {
	f := o.row.fields[string(o.name)]
	if f == nil {
		f = o.row.field(string(o.name))
	}
	if f.uses != nil && value.IsArray() {
		*value = value.Get("0")
	}
	text := value.Raw // A number keeps all its digits.
	if value.Type == gjson.String || value.Type == gjson.Null {
		text = value.Str
	}
	o.row.set(f, text)
	o.hasRequest, o.format = o.hasRequest || f.isOfRequest, cmp.Or(o.format, f.format)
	switch f.name {
	case "level":
		o.hasLevel = true
	case "msg", "message":
		o.hasMessage = true
	case "logger":
		o.logger = text
	}
}
