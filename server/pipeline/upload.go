package pipeline

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"switchboard/inflight"
)

const (
	// An upload must deliver minUploadBytes in each uploadInterval (1 Mbit/s) while another waits for its memory.
	minUploadBytes = 64 << 10
	uploadInterval = 500 * time.Millisecond
	// Reading and decoding a text takes about textCopies times its length in memory.
	textCopies = 3
	// overreadBytes lets a read pass Upload.MaxBytes, because only such a read returns the error of Upload.Source.
	overreadBytes = 1 << 10
)

// Upload is a request body or a message that a client is still sending.
//
// Past inflight.SmallBytes, its memory comes from a separate pool. So a slow sender can delay only other large
// uploads, and is aborted when it does. Reading fails with inflight.ErrOverloaded if no memory became available, or
// if the upload was aborted.
type Upload struct {
	Source   io.Reader // must fail after MaxBytes
	MaxBytes int
	// Abort makes a blocked read of Source fail. It must not block.
	Abort func()
}

// ReadText appends all of upload to buffer, whose capacity must not be 0. The request holds memory for the text until Prepare returns.
func (r *Request) ReadText(upload Upload, buffer []byte) ([]byte, error) {
	return upload.readText(buffer, func() *task { return &r.task })
}

// Message is text that a transport reads before it knows whether the text contains a request.
type Message struct {
	Text []byte
	task task // not begun unless Text needs memory, so that a short message is not admitted twice
}

// ReadMessage is like Request.ReadText. If it succeeds, the Message must be released.
func (p *Pipeline) ReadMessage(ctx context.Context, credentials Credentials, upload Upload, buffer []byte) (m *Message, err error) {
	m = new(Message)
	m.Text, err = upload.readText(buffer, func() *task {
		if m.task.pipeline == nil {
			m.task.begin(ctx, p, credentials, time.Now())
		}
		return &m.task
	})
	return m, err
}

// Release frees the memory that is reserved for m.Text, unless a Request has taken it over.
func (m *Message) Release() { m.task.end() }

// readText calls getTask only if the text needs memory. On success, that task's reservation covers the text and its decoding.
func (u Upload) readText(buffer []byte, getTask func() *task) ([]byte, error) {
	text, err := readUpTo(u.Source, buffer, inflight.SmallBytes, nil)
	if err == nil {
		t := getTask()
		reservation := t.pipeline.Memory.Uploads.NewReservation(t.owner())
		defer reservation.Release()
		if err := reservation.Grow(t.ctx, t.deadline, u.MaxBytes); err != nil {
			return nil, err
		}
		watchdog := startUploadWatchdog(&reservation, u.Abort)
		text, err = readUpTo(u.Source, text, u.MaxBytes+overreadBytes, &watchdog.receivedBytes)
		if watchdog.stop() {
			return nil, inflight.ErrOverloaded
		}
	}
	switch {
	case err == nil:
		return nil, io.ErrShortBuffer // u.Source did not enforce u.MaxBytes.
	case err != io.EOF: //nolint:errorlint // A wrapped io.EOF is a truncated WebSocket frame.
		return nil, err
	case len(text)*textCopies > inflight.SmallBytes:
		return text, getTask().reserveMemory(len(text) * textCopies)
	}
	return text, nil
}

// readUpTo appends to buffer until it has limit bytes, or a read fails. It allocates at most twice what has arrived.
// receivedBytes may be nil.
func readUpTo(source io.Reader, buffer []byte, limit int, receivedBytes *atomic.Int64) ([]byte, error) {
	for len(buffer) < limit {
		if len(buffer) == cap(buffer) {
			buffer = append(make([]byte, 0, min(2*cap(buffer), limit)), buffer...)
		}
		// A WebSocket fills the slice before it returns, so a longer one would hide progress.
		n, err := source.Read(buffer[len(buffer):min(cap(buffer), len(buffer)+minUploadBytes/4)])
		buffer = buffer[:len(buffer)+n]
		if receivedBytes != nil {
			receivedBytes.Add(int64(n))
		}
		if err != nil {
			return buffer, err
		}
	}
	return buffer, nil
}

// uploadWatchdog aborts an upload that is too slow while its reservation is contended.
type uploadWatchdog struct {
	receivedBytes atomic.Int64 // in the current uploadInterval

	mu                   sync.Mutex
	timer                *time.Timer
	isStopped, isAborted bool
}

func startUploadWatchdog(reservation *inflight.Reservation, abort func()) *uploadWatchdog {
	w := new(uploadWatchdog)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(uploadInterval, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		switch {
		case w.isStopped:
		case w.receivedBytes.Swap(0) < minUploadBytes && reservation.IsContended():
			w.isAborted = true
			abort()
		default:
			w.timer.Reset(uploadInterval)
		}
	})
	return w
}

// stop reports whether abort was called. It is not called afterwards.
func (w *uploadWatchdog) stop() (isAborted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isStopped = true
	w.timer.Stop()
	return w.isAborted
}
