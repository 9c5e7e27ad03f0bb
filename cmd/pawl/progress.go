package main

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"
)

const barWidth, redrawAfter = 30, 100 * time.Millisecond

// statOf returns nil for a stream that is no file.
func statOf[Stream any](stream Stream) fs.FileInfo {
	if file, ok := any(stream).(*os.File); ok {
		info, _ := file.Stat() // Without it, there is only no bar.
		return info
	}
	return nil
}

func isTerminal[Stream any](stream Stream) bool {
	info := statOf(stream)
	return info != nil && info.Mode()&fs.ModeCharDevice != 0
}

// progress is a log that draws how much of it has been read. size is 0 if that is not known.
type progress struct {
	log        io.Reader
	streams    streams
	read, size int64
	drawnAt    time.Time
	width      int
}

func newProgress(log io.Reader, s streams) *progress {
	p := &progress{log: log, streams: s, drawnAt: time.Now()}
	if info := statOf(log); info != nil && info.Mode().IsRegular() {
		p.size = info.Size()
	}
	return p
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.log.Read(buffer)
	p.read += int64(n)
	if time.Since(p.drawnAt) >= redrawAfter {
		line := fmt.Sprintf("%d MB", p.read/1e6)
		if p.size > 0 {
			done := min(float64(p.read)/float64(p.size), 1)
			line = fmt.Sprintf("[%-*s] %3.0f%% of %d MB", barWidth, strings.Repeat("=", int(done*barWidth)), 100*done, p.size/1e6)
		}
		p.streams.complain("\r" + line)
		p.drawnAt, p.width = time.Now(), len(line)
	}
	return n, err
}

func (p *progress) erase() {
	if p.width > 0 {
		p.streams.complain("\r" + strings.Repeat(" ", p.width) + "\r")
	}
}
