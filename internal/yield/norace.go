//go:build !race

package yield

// Enabled is true under the race detector.
const Enabled = false
