package logs

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/lanrat/extsort"
)

const (
	// A run is sorted in memory, and written to disk if it is not the only one.
	runRecords = 1 << 17
	// The library counts records, not bytes. So a record is followed by a filler for each fillerBytes that it has.
	fillerBytes = 256
	// channelRecords lets the goroutines of the sort take turns rarely.
	channelRecords = 1 << 12
	slabBytes      = 64 << 10
)

// record is a request in few bytes, or a filler, which is zero.
type record struct {
	time int64
	// tie orders the requests of one time, so that neither the order of the lines nor the spelling of a key favours any.
	tie uint32
	log uint32
	// line is never 0. values has each with its length before it.
	line   int64
	values string
}

const recordHead = 24

func compareRecords(a, b record) int {
	switch {
	case a.time != b.time:
		return cmp.Compare(a.time, b.time)
	case a.tie != b.tie:
		return cmp.Compare(a.tie, b.tie)
	}
	return strings.Compare(a.values, b.values)
}

func encodeRecord(r record) ([]byte, error) {
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, recordHead+len(r.values)), uint64(r.time))
	b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, r.tie), r.log)
	return append(binary.LittleEndian.AppendUint64(b, uint64(r.line)), r.values...), nil
}

func decodeRecord(b []byte) (record, error) {
	order := binary.LittleEndian
	return record{int64(order.Uint64(b)), order.Uint32(b[8:]), order.Uint32(b[12:]), int64(order.Uint64(b[16:])), string(b[recordHead:])}, nil
}

// Sorter puts any number of requests in one order, whichever they came in. Make one with [NewSorter], and close it.
// What does not fit in memory goes to a temporary file, in $TMPDIR if that is set, which even a crash does not leave behind on Unix.
type Sorter struct {
	deciding int
	in       chan record
	out      <-chan record
	errs     <-chan error
	// stopped is closed once the sort takes no more records.
	stopped chan struct{}
	cancel  context.CancelFunc

	scratch []byte
	// slab has the values of many records in one allocation.
	slab strings.Builder
}

// NewSorter is told how many of the first values decide the order among equal times. The others count only where those are equal.
func NewSorter(deciding int) *Sorter {
	s := &Sorter{deciding: deciding, in: make(chan record, channelRecords), stopped: make(chan struct{})}
	config := &extsort.Config{ChunkSize: runRecords, NumWorkers: 1, SortedChanBuffSize: channelRecords, TempFilesDir: os.Getenv("TMPDIR")}
	sorter, out, errs := extsort.Generic(s.in, decodeRecord, encodeRecord, compareRecords, config)
	ctx, cancel := context.WithCancel(context.Background())
	s.out, s.errs, s.cancel = out, errs, cancel
	go func() {
		defer close(s.stopped)
		sorter.Sort(ctx)
	}()
	return s
}

// Add copies a request.
func (s *Sorter) Add(r *Request) error {
	const timeSize = 8
	b, hashed := binary.LittleEndian.AppendUint64(s.scratch[:0], uint64(r.Time)), timeSize
	for i, value := range r.Values {
		b = append(binary.AppendUvarint(b, uint64(len(value))), value...)
		if i < s.deciding {
			hashed = len(b)
		}
	}
	s.scratch = b
	if s.slab.Cap()-s.slab.Len() < len(b) {
		s.slab.Reset()
		s.slab.Grow(max(len(b), slabBytes))
	}
	start := s.slab.Len()
	s.slab.Write(b[timeSize:])
	err := s.send(record{r.Time, uint32(xxhash.Sum64(b[:hashed])), uint32(r.Log), int64(r.Line), s.slab.String()[start:]})
	for i := 0; i < len(b)/fillerBytes && err == nil; i++ {
		err = s.send(record{})
	}
	return err
}

func (s *Sorter) send(r record) error {
	select {
	case s.in <- r: // This is quicker than the select of two.
		return nil
	default:
	}
	select {
	case s.in <- r:
		return nil
	case <-s.stopped:
		return s.err()
	}
}

func (s *Sorter) err() error {
	if err := <-s.errs; err != nil {
		return fmt.Errorf("cannot sort in a temporary file, for which TMPDIR can name another directory: %w", err)
	}
	return nil
}

// Each ends the adding, and calls use with each request in order until that fails.
func (s *Sorter) Each(use func(*Request) error) error {
	close(s.in)
	var request Request
	for r := range s.out {
		if r.line == 0 {
			continue
		}
		request.Time, request.Place, request.Values = r.time, Place{int(r.log), int(r.line)}, request.Values[:0]
		for rest := r.values; rest != ""; {
			size, width := binary.Uvarint([]byte(rest[:min(len(rest), binary.MaxVarintLen32)]))
			request.Values, rest = append(request.Values, rest[width:][:size]), rest[width+int(size):]
		}
		if err := use(&request); err != nil {
			return err
		}
	}
	return s.err()
}

// Close ends the sort, and waits until its file is gone.
func (s *Sorter) Close() {
	s.cancel()
	for range s.out { //nolint:revive // The library closes it last.
	}
}
