package inflight

// word is all that a limiter needs to admit or refuse, so that one compare-and-swap does either. From the lowest bit:
//
//	29 bits  the work in flight
//	27 bits  the limit
//	 1 bit   retired: its table has dropped the limiter
//	 1 bit   hasLine: a place that comes free belongs to the line
//	 6 bits  a count of admissions that wraps around, which picks the work that a fixed limit times
type word uint64

const (
	limitShift      = 29
	retired    word = 1 << 56
	hasLine    word = 1 << 57
	oneSerial  word = 1 << 58
	admission       = oneSerial + 1
)

func newWord(limit int) word { return word(limit) << limitShift }

func (w word) inFlight() int { return int(w & (1<<limitShift - 1)) }

func (w word) limit() int { return int(w & (retired - 1) >> limitShift) }

// hasPlace is false for the zero word, whose limit is 0.
func (w word) hasPlace() bool { return w.inFlight() < w.limit() }

// admits reports whether a newcomer can have a place. With a call of hasPlace, Limiter.take would be too large to inline.
func (w word) admits() bool { return w&(retired|hasLine) == 0 && w.inFlight() < w.limit() }

func (w word) isIdle() bool { return w&(retired|hasLine) == 0 && w.inFlight() == 0 }

// isAlone reports whether the admission that has left this word found nothing in flight.
func (w word) isAlone() bool { return w.inFlight() == 1 }

func (w word) isSampled() bool { return w < oneSerial }
