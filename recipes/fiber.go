package recipes

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gofiber/fiber/v3"

	"github.com/pawl/pawl/pipeline"
	"github.com/pawl/pawl/rules"
)

// Fiber returns middleware whose requests must pass the rules. Handlers call pipeline.Settle with c.Context().
// A refusal has Retry-After, and no RateLimit fields.
//
// fiber's adaptor for net/http middleware cannot do this: it ends the middleware, and so frees its places, before the handler runs.
func Fiber(set *rules.Set) (fiber.Handler, error) {
	flow, err := pipeline.New(pipeline.Config[fiber.Ctx]{Rules: set, Read: readFiber})
	if err != nil {
		return nil, err
	}
	return func(c fiber.Ctx) error {
		ctx, v := c.Context(), new(pipeline.Verdict)
		switch err := flow.Admit(ctx, c, v); {
		case errors.Is(err, pipeline.ErrMalformed):
			return fiber.NewError(fiber.StatusBadRequest, err.Error())
		case err != nil:
			flow.Log(ctx, err)
			return fiber.ErrServiceUnavailable
		case v.Never:
			return fiber.ErrTooManyRequests
		case !v.Allowed:
			seconds := (v.RetryAfter-1)/time.Second + 1 // Round up: a client may come back late, never early.
			c.Set(fiber.HeaderRetryAfter, strconv.FormatInt(int64(seconds), 10))
			return fiber.ErrTooManyRequests
		}
		streams := false
		defer func() {
			if !streams {
				v.Release()
			}
		}()
		c.SetContext(flow.Context(ctx, v))
		err := c.Next()
		streams = c.Response().IsBodyStream()
		if streams { // It is written after the handler has returned.
			c.Locals(v, releaser{v})
		} else if err == nil {
			v.Done()
		}
		return err
	}, nil
}

// releaser frees a request's places when its response has ended, which is when fasthttp closes its locals.
type releaser struct{ verdict *pipeline.Verdict }

func (r releaser) Close() error {
	r.verdict.Release()
	return nil
}

// readFiber is pipeline.Config.Read. It copies each value: a verdict keeps its keys, and fasthttp reuses the bytes of its strings.
func readFiber(c fiber.Ctx, attribute string, values []string) []string {
	var found [][]byte
	switch kind, name, _ := strings.Cut(attribute, "."); kind {
	case "client":
		return append(values, strings.Clone(c.IP()))
	case "method":
		return append(values, strings.Clone(c.Method()))
	case "host":
		return append(values, strings.Clone(c.Host()))
	case "path":
		path := strings.Clone(c.Path()) // fiber routes by this. URI().Path() has lost its dots.
		if decoded, err := url.PathUnescape(path); err == nil && decoded != path {
			values = append(values, decoded)
		}
		return append(values, path)
	case "header":
		found = c.Request().Header.PeekAll(name)
	case "query":
		found = c.Request().URI().QueryArgs().PeekMulti(name)
	}
	for _, value := range found {
		values = append(values, string(value))
	}
	return values
}
