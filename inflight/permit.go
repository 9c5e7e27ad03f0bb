package inflight

// Permit is one place. End it with Done, Overloaded or Release. Only the first of those calls counts, on whichever copy
// of the Permit and from whichever goroutine, so one can be deferred. The zero Permit is harmless.
type Permit struct {
	record *record
	// serial is the record's for as long as the permit has not ended.
	serial uint64
}

// NewPermit is for those who write a [Gate]. It returns a permit that calls release once, when it or a copy ends.
func NewPermit(release func()) Permit {
	if release == nil {
		return Permit{}
	}
	r := records.Get().(*record)
	r.release = release
	return r.permit()
}

// Done says that the work has ended, and that its time counts.
func (p *Permit) Done() { p.record.end(p.serial, done) }

// Overloaded says that the work has timed out or was pushed back. An adaptive limit falls if that befalls over 5% of
// the work. If the deadline left the work less time than it often takes, this is as Done.
func (p *Permit) Overloaded() { p.record.end(p.serial, overloaded) }

// Release says that the work has ended in a way that tells nothing about the back end, as when it failed before it got
// there.
func (p *Permit) Release() { p.record.end(p.serial, released) }
