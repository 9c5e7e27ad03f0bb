package recipes

import (
	"github.com/go-chi/chi/v5"

	"github.com/pawl/pawl/adapter/pawlhttp"
	"github.com/pawl/pawl/rules"
)

// Chi returns a router whose requests must pass the rules. Its handlers settle with r.Context().
func Chi(set *rules.Set) chi.Router {
	router := chi.NewRouter()
	router.Use(pawlhttp.Rules(set))
	return router
}
