package pawl

import "context"

// Attributes describes a request to a [Judge].
type Attributes interface {
	// Attribute returns a value by its name, or "" if the request has none.
	Attribute(name string) string
}

// Judge chooses the limits for each request, and applies them. The Set of the module rules is one.
// The adapters for HTTP and gRPC take it in this form, which spares their other users that module.
type Judge interface {
	// Judge has an error that wraps [ErrInvalid] for a request that is malformed. Any other is a gate's.
	Judge(ctx context.Context, request Attributes) (Ruling, error)
}

// Ruling is the answer of a [Judge].
type Ruling struct {
	// Decision is as in a [Ticket].
	Decision
	// Layers has the limits that were asked and are enforced. If the request is refused, the last has refused it.
	Layers []RuledLayer
	// Settle corrects the cost at the limits that go by a name. It is nil if nothing has been charged.
	Settle func(ctx context.Context, name string, actual int64) error
	// Done, unless it is nil, must be called when the request's work has ended. Further calls do nothing.
	Done func()
}

// RuledLayer is what one limit has made of a request. Its Gate is nil for a limit on work in flight.
type RuledLayer struct {
	Name string
	Check
	Decision
}
