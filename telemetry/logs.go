package telemetry

import (
	"bytes"
	"encoding/json/jsontext"
	"io"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// A batch is written once it has logBatchBytes, or its first line has waited for logBatchDelay.
	logBatchBytes = 64 << 10
	logBatchDelay = 100 * time.Millisecond
	// maxQueuedLogBytes is about 20,000 request lines. A line that would exceed it is dropped.
	maxQueuedLogBytes = 4 << 20
	logFlushTimeout   = 2 * time.Second
)

// Log writes JSON lines in batches, because a system call for each would cost a good part of a cached response.
// Only a background goroutine writes to the output, so an output that blocks or fails never delays a caller.
type Log struct {
	level        slog.Level
	droppedLines atomic.Uint64

	mu       sync.Mutex
	queue    []byte
	timer    *time.Timer   // calls startWriter
	finished chan struct{} // closed when the running writeBatch returns; nil if none is running

	// These belong to the running writeBatch.
	output           io.Writer
	batch            []byte
	hasPartialLine   bool   // a failed write ended within a line
	lastDroppedLines uint64 // droppedLines at the last warning
}

// NewLog makes a log that must be flushed before the process exits.
func NewLog(output io.Writer, level slog.Level) *Log {
	l := &Log{level: level, output: output}
	l.timer = time.AfterFunc(logBatchDelay, func() { l.startWriter() })
	return l
}

// RegisterMetrics exports the count of dropped lines.
func (l *Log) RegisterMetrics(registerer prometheus.Registerer) {
	registerer.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "switchboard_log_lines_dropped_total", Help: "Log lines lost because standard error was blocked or a write to it failed.",
	}, func() float64 { return float64(l.droppedLines.Load()) }))
}

// Logger is for everything but requests.
func (l *Log) Logger() *slog.Logger { return l.newLogger(l) }

func (l *Log) newLogger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: l.level}))
}

// Request writes the line that slog would, without its cost on every request. Its fields are
// pairs of a name and a value, of which those with an empty value are left out.
func (l *Log) Request(began time.Time, took time.Duration, status int, fields ...string) {
	if l.level > slog.LevelInfo {
		return
	}
	line := began.Add(took).AppendFormat(append(make([]byte, 0, 512), `{"time":"`...), time.RFC3339Nano)
	line = strconv.AppendInt(append(line, `","level":"INFO","msg":"request","status":`...), int64(status), 10)
	line = strconv.AppendInt(append(line, `,"duration_us":`...), took.Microseconds(), 10)
	for i := 0; i < len(fields); i += 2 {
		if name, value := fields[i], fields[i+1]; value != "" {
			line, _ = jsontext.AppendQuote(append(append(append(line, `,"`...), name...), `":`...), value)
		}
	}
	_, _ = l.Write(append(line, "}\n"...))
}

// Write queues one complete line, or drops it if the queue is full. It never blocks on the output.
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	queuedBytes := len(l.queue)
	if queuedBytes+len(line) > maxQueuedLogBytes {
		l.droppedLines.Add(1)
		return len(line), nil
	}
	l.queue = append(l.queue, line...)
	switch {
	case l.finished != nil: // writeBatch schedules its successor.
	case len(l.queue) >= logBatchBytes:
		l.startWriterLocked()
	case queuedBytes == 0:
		l.timer.Reset(logBatchDelay)
	}
	return len(line), nil
}

// Flush waits until the queued lines are written, for at most logFlushTimeout.
func (l *Log) Flush() {
	timeout := time.After(logFlushTimeout)
	for finished := l.startWriter(); finished != nil; finished = l.startWriter() {
		select {
		case <-finished:
		case <-timeout:
			return
		}
	}
}

// startWriter returns the channel that the running writeBatch closes, or nil if there is nothing to write.
func (l *Log) startWriter() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.startWriterLocked()
	return l.finished
}

func (l *Log) startWriterLocked() {
	if l.finished == nil && len(l.queue) > 0 {
		l.finished = make(chan struct{})
		l.batch, l.queue = l.queue, l.batch[:0]
		go l.writeBatch()
	}
}

// writeBatch writes l.batch, and schedules the lines that were queued meanwhile.
func (l *Log) writeBatch() {
	if l.hasPartialLine {
		_, err := io.WriteString(l.output, "\n")
		l.hasPartialLine = err != nil
	}
	written, err := 0, io.ErrShortWrite
	if !l.hasPartialLine {
		written, err = l.output.Write(l.batch)
		l.hasPartialLine = written > 0 && l.batch[written-1] != '\n'
	}
	droppedLines := l.droppedLines.Add(uint64(bytes.Count(l.batch[written:], []byte("\n"))))

	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && droppedLines > l.lastDroppedLines {
		queue := bytes.NewBuffer(l.queue) // The warning bypasses maxQueuedLogBytes, since the queue is usually full here.
		l.newLogger(queue).Warn("log lines were dropped because standard error was blocked or a write failed", "line_count", droppedLines-l.lastDroppedLines)
		l.queue, l.lastDroppedLines = queue.Bytes(), droppedLines
	}
	close(l.finished)
	l.finished = nil
	if len(l.queue) >= logBatchBytes {
		l.startWriterLocked()
	} else if len(l.queue) > 0 {
		l.timer.Reset(logBatchDelay)
	}
}
