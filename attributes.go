package pawl

// Attributes describes a request to the limits of a rules file.
type Attributes interface {
	// Attribute returns a value by its name, or "" if the request has none.
	Attribute(name string) string
}
