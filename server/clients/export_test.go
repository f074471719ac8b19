package clients

import (
	"sync/atomic"
	"time"
)

// UseFakeClock stops d's clock, and returns a function that advances it.
func (d *Directory) UseFakeClock() (advance func(time.Duration)) {
	var offset atomic.Int64
	start := time.Now()
	d.now = func() time.Time { return start.Add(time.Duration(offset.Load())) }
	return func(by time.Duration) { offset.Add(int64(by)) }
}

// StripUnexported returns only the exported fields, so that tests can compare principals.
func (p Principal) StripUnexported() Principal {
	return Principal{Client: p.Client, Credentials: p.Credentials, ServerManaged: p.ServerManaged, Documents: p.Documents}
}
