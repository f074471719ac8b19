package gatewaytest

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"switchboard/upstream/simulator"
)

// Queries whose responses contain the caller's marker and, with WithTimestamps, a timestamp.
const (
	ReasonTimestampQuery   = `{ organization { service(id: "linear") { connections { accountName } } } }`
	TurnZeroTimestampQuery = `{ turnZero { connections { id } } }`
)

// TimestampPattern matches the timestamps that WithTimestamps writes.
var TimestampPattern = regexp.MustCompile(`stamp-(\d+)`)

// WithTimestamps writes the time of each call into both providers' connections, so that a test can measure the age of a
// response's data independently of the gateway.
func WithTimestamps(s *simulator.Simulator) http.Handler {
	newTimestamp := func() string { return fmt.Sprint("stamp-", time.Now().UnixNano()) }
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.UpdateConnection("linear-c0", func(c *simulator.Connection) { c.AccountName = newTimestamp() })
		s.EditSignIns(func(signIns []simulator.SignIn) []simulator.SignIn {
			signIns[0].ID = newTimestamp()
			return signIns
		})
		s.ServeHTTP(w, r)
	})
}

// StartTimestampSimulator serves a default simulator through WithTimestamps until the test ends.
func StartTimestampSimulator(t testing.TB) *Providers {
	s := simulator.New(simulator.DefaultConfig())
	return &Providers{Simulator: s, URL: Serve(t, WithTimestamps(s))}
}

// FindOldestTimestamp returns the oldest WithTimestamps timestamp in the response, or the zero time if it has none.
func (r *Response) FindOldestTimestamp() time.Time {
	var oldest time.Time
	for _, match := range TimestampPattern.FindAllSubmatch(r.Data, -1) {
		nanoseconds, _ := strconv.ParseInt(string(match[1]), 10, 64)
		if timestamp := time.Unix(0, nanoseconds); oldest.IsZero() || timestamp.Before(oldest) {
			oldest = timestamp
		}
	}
	return oldest
}
