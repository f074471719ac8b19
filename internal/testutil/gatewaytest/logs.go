package gatewaytest

import (
	"bytes"
	"encoding/json"
	"sync"
	"sync/atomic"
)

// retainedLogBytes bounds the memory that a long run's logs take.
const retainedLogBytes = 8 << 20

const raceReport = "WARNING: DATA RACE"

type addresses struct{ Msg, URL, Admin string }

// logBuffer collects a process's output, and scans it for the listen addresses and for race reports. Write locks blockMu before mu.
type logBuffer struct {
	listening     chan addresses
	hasRaceReport atomic.Bool
	blockMu       sync.Mutex // held by BlockLog

	mu           sync.Mutex
	text         []byte
	lineStart    int
	hasAddresses bool
}

func newLogBuffer() *logBuffer { return &logBuffer{listening: make(chan addresses, 1)} }

func (b *logBuffer) Write(data []byte) (int, error) {
	b.blockMu.Lock()
	defer b.blockMu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, data...)
	for line := range bytes.Lines(b.text[b.lineStart:]) {
		if bytes.HasSuffix(line, []byte("\n")) {
			b.inspectLine(line)
			b.lineStart += len(line)
		}
	}
	if b.lineStart > 2*retainedLogBytes {
		b.text, b.lineStart = bytes.Clone(b.text[retainedLogBytes:]), b.lineStart-retainedLogBytes
	}
	return len(data), nil
}

// BlockLog stops reading the process's output, so that its writes block once the pipe is full. Wait and Kill also block until unblock.
func (p *Process) BlockLog() (unblock func()) {
	p.log.blockMu.Lock()
	return p.log.blockMu.Unlock
}

func (b *logBuffer) inspectLine(line []byte) {
	if bytes.Contains(line, []byte(raceReport)) {
		b.hasRaceReport.Store(true)
	}
	var found addresses
	if !b.hasAddresses && json.Unmarshal(line, &found) == nil && found.Msg == "listening" {
		b.hasAddresses = true
		b.listening <- found
	}
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}
