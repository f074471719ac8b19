package upstream

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"switchboard/upstream/apierror"
	"switchboard/upstream/ratelimit"
)

var referenceTime = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

var retryAfterCases = []struct {
	header, date string
	expected     time.Duration // 0: not usable
}{
	{"3", "", 3 * time.Second},
	{" 3600 ", "", time.Hour},
	{"1.5", "", 1500 * time.Millisecond},
	{"99999999999999999999999", "", MaxCooldown},
	{"Sun, 01 Mar 2026 12:00:30 GMT", "", 30 * time.Second},
	{"Sun, 01 Mar 2026 09:00:30 GMT", "Sun, 01 Mar 2026 09:00:00 GMT", 30 * time.Second},
	{"Sun, 01 Mar 2026 12:00:30 UTC", "", 30 * time.Second},
	{"Sun, 01 Mar 2026 09:00:30 UTC", "Sun, 01 Mar 2026 09:00:00 UTC", 30 * time.Second},
	{"Sun, 1 Mar 2026 12:00:30 GMT", "", 30 * time.Second},
	{"Sun, 01 Mar 2026 13:00:30 +0100", "", 30 * time.Second},
	{"Sunday, 01-Mar-26 12:00:30 GMT", "", 30 * time.Second},
	{"Sun Mar  1 12:00:30 2026", "", 30 * time.Second},
	{"2026-03-01T12:00:30.000Z", "", 30 * time.Second},
	{"Fri, 31 Dec 9999 23:59:59 GMT", "garbled", MaxCooldown},
	{"Sun, 01 Mar 2026 11:00:00 GMT", "", 0},
	{"", "", 0}, {"0", "", 0}, {"-5", "", 0}, {"soon", "", 0}, {"NaN", "", 0}, {"Inf", "", 0}, {"1e9", "", 0},
}

func TestRetryAfter(t *testing.T) {
	for _, c := range retryAfterCases {
		expected := referenceTime.Add(c.expected)
		if c.expected == 0 {
			expected = time.Time{}
		}
		if got := ParseRetryAfter(http.Header{"Retry-After": {c.header}, "Date": {c.date}}, referenceTime); !got.Equal(expected) {
			t.Errorf("Retry-After: %q gives %v, expected %v", c.header, got, expected)
		}
	}
}

func FuzzRetryAfter(f *testing.F) {
	for _, c := range retryAfterCases {
		f.Add(c.header, c.date)
	}
	f.Fuzz(func(t *testing.T, header, date string) {
		got := ParseRetryAfter(http.Header{"Retry-After": {header}, "Date": {date}}, referenceTime)
		if !got.IsZero() && (!got.After(referenceTime) || got.Sub(referenceTime) > MaxCooldown) {
			t.Errorf("Retry-After: %q gives %v", header, got)
		}
	})
}

func TestBodyIsReadOnlyAsFarAsThereIsMemory(t *testing.T) {
	const size, availableBytes = 1 << 20, 100 << 10
	queued := &ratelimit.QueuedRequest{ReserveMemory: func(_ context.Context, bytes int) error {
		if bytes > availableBytes {
			return context.DeadlineExceeded
		}
		return nil
	}}
	for contentLength, maxBytes := range map[int64]int64{size: 0, -1: availableBytes} {
		ctx, timeout := withPausableTimeout(t.Context(), time.Minute)
		defer timeout.cancel()
		body := &limitedBody{ctx: ctx, timeout: timeout, queued: queued, source: strings.NewReader(strings.Repeat(" ", size)), limit: size, contentLength: contentLength}
		if read, err := io.Copy(io.Discard, body); apierror.KindOf(err) != apierror.Overloaded || read > maxBytes {
			t.Errorf("with a length of %d: read %d bytes, and then %v", contentLength, read, err)
		}
	}
}
