package cacheline

// Backoff is for one who has lost a race for a word. Trying again at once would take the word's cache line from the winner,
// and the two would then spend their time passing it back and forth. The zero Backoff is ready.
type Backoff struct{ cycles int }

const firstPause, lastPause = 512, 4096

// Pause idles for about firstPause cycles, and twice as long at each further call, up to lastPause.
func (b *Backoff) Pause() {
	b.cycles = min(max(2*b.cycles, firstPause), lastPause)
	for range b.cycles { //nolint:revive // It is a delay.
	}
}
