package cacheline

// Backoff is about how many cycles to idle after a lost race for a word. Trying again at once would take the word's cache line
// from the winner, and the two would then spend their time passing it back and forth.
type Backoff int

// FirstBackoff is for the first loss of a call.
const FirstBackoff, lastBackoff Backoff = 512, 4096

// Pause idles, and returns the Backoff for the next loss.
func (b Backoff) Pause() Backoff {
	for range b { //nolint:revive // It is a delay.
	}
	return min(2*b, lastBackoff)
}
