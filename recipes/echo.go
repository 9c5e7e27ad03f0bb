package recipes

import (
	"net/http"

	"github.com/labstack/echo/v5"
)

// Echo makes echo's middleware of pawlhttp's. Handlers settle with c.Request().Context().
//
// echo writes a handler's error only after all middleware has returned. Here it is written inside the limit,
// so that a limit in flight sees a 503 as an overload. The error still goes on to outer middleware.
func Echo(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return echo.WrapMiddleware(limit)(func(c *echo.Context) error {
			err := next(c)
			if err != nil {
				c.Echo().HTTPErrorHandler(c, err)
			}
			return err
		})
	}
}
