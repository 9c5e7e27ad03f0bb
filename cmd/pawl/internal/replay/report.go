package replay

import "time"

// Report is what a replay has found. Its JSON is the command's.
type Report struct {
	// Log names all of them, and Format all of theirs. Fields has those that have given each attribute, and the time.
	Log      string              `json:"log"`
	Format   string              `json:"format"`
	Fields   map[string][]string `json:"fields"`
	From     time.Time           `json:"from"`
	To       time.Time           `json:"to"`
	Requests int64               `json:"requests"`
	Result
	// Against is set if a second set of rules has been replayed.
	Against *Comparison `json:"against,omitempty"`
	// Timeline has the steps in which there were requests.
	StepSeconds int64  `json:"step_seconds"`
	Timeline    []Step `json:"timeline"`
	// Unreadable counts the lines that were left out. UnreadableLines has the first of them.
	Unreadable      int              `json:"unreadable"`
	UnreadableLines []UnreadableLine `json:"unreadable_lines"`
	Notes           []string         `json:"notes"`
}

// Result is what one set of rules has done.
type Result struct {
	Rules        string  `json:"rules"`
	Admitted     int64   `json:"admitted"`
	Refused      int64   `json:"refused"`
	Limits       []Limit `json:"limits"`
	Keys         []Key   `json:"keys"`
	WorstMinutes []Step  `json:"worst_minutes"`
}

// Limit has the requests that one limit applied to. Those that it has neither admitted nor refused, another has refused.
// A shadow sees only the requests that the others admit.
type Limit struct {
	Name     string `json:"name"`
	Shadow   bool   `json:"shadow"`
	Requests int64  `json:"requests"`
	Admitted int64  `json:"admitted"`
	Refused  int64  `json:"refused"`
}

// Key has been refused by a limit at least Refused times, and at most AtMost. The two differ only among very many keys.
// A credential is shown as by pawl.RedactKey.
type Key struct {
	Limit   string `json:"limit"`
	Key     string `json:"key"`
	Refused int64  `json:"refused"`
	AtMost  int64  `json:"at_most"`
}

// Step is the requests of a stretch of time.
type Step struct {
	Start          time.Time `json:"start"`
	Requests       int64     `json:"requests"`
	Refused        int64     `json:"refused"`
	RefusedAgainst int64     `json:"refused_against,omitempty"`
}

// Comparison is the result of the second rules. Newly is from them to the first.
type Comparison struct {
	Result
	NewlyRefused  Difference `json:"newly_refused"`
	NewlyAdmitted Difference `json:"newly_admitted"`
}

// Difference is the requests that only one of the two has refused.
type Difference struct {
	Requests int64 `json:"requests"`
	Keys     []Key `json:"keys"`
}

// UnreadableLine has the start of a line's text.
type UnreadableLine struct {
	Log    string `json:"log"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
	Text   string `json:"text"`
}
