package simulator

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// FaultKind is a failure mode of a call.
type FaultKind string

// The kinds of fault.
const (
	Reply       FaultKind = ""          // the Fault's own Status, Header and Body
	Hang        FaultKind = "hang"      // no response until the client disconnects
	Reset       FaultKind = "reset"     // the TCP connection is reset
	ServerError FaultKind = "5xx"       // 503
	HTML        FaultKind = "html"      // 200 with a proxy's page
	Truncated   FaultKind = "truncated" // 200 with truncated JSON
	Null        FaultKind = "null"      // 200 with the body null
	Endless     FaultKind = "endless"   // 200 with a body that continues until the client disconnects
)

// Fault replaces the response to a call, regardless of its credential.
type Fault struct {
	Kind   FaultKind
	Status int // for Reply; 0 means 200
	Header http.Header
	Body   string
	Times  int // the number of calls that it affects; 0 means all
	// PathContains restricts the fault to calls whose path contains it, such as a plugin's slug or a Reason's id.
	PathContains string
}

type faultRule struct {
	match      Match
	fault      Fault
	matchCount int
}

// SetFault applies fault to the matching calls until remove or ClearFaults is called. If several faults match a call, the
// newest applies.
func (s *Simulator) SetFault(match Match, fault Fault) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rule := &faultRule{match: match, fault: fault}
	s.faults = append(s.faults, rule)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = removeItem(s.faults, rule)
	}
}

// ClearFaults removes every fault set with SetFault. Calls that already hang go on hanging.
func (s *Simulator) ClearFaults() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = nil
}

// randomFaults are the kinds that Config.FaultRate injects. Endless is excluded, since it would saturate both the simulator
// and the client.
var randomFaults = []FaultKind{Hang, Reset, ServerError, HTML, Truncated, Null}

// findFault requires s.mu.
func (s *Simulator) findFault(c call) (response, bool) {
	for _, rule := range slices.Backward(s.faults) {
		if rule.match.matches(c.resource, c.credential) && strings.Contains(c.request.URL.Path, rule.fault.PathContains) {
			if rule.matchCount++; rule.matchCount == rule.fault.Times {
				s.faults = removeItem(s.faults, rule)
			}
			return rule.fault.buildResponse(), true
		}
	}
	if s.rng.Float64() < s.config.FaultRate {
		return Fault{Kind: randomFaults[s.rng.IntN(len(randomFaults))]}.buildResponse(), true
	}
	return response{}, false
}

func (f Fault) buildResponse() response {
	switch f.Kind {
	case Hang, Reset:
		return response{fault: f.Kind}
	case Endless:
		return response{fault: f.Kind, status: http.StatusOK}
	case ServerError:
		return newFailure(http.StatusServiceUnavailable, "unavailable", "Try again later.")
	case HTML:
		f.Header = http.Header{"Content-Type": {"text/html; charset=utf-8"}}
		f.Body = "<!doctype html><title>Maintenance</title><h1>Back soon</h1>"
	case Truncated:
		f.Body = `{"contract_version":1,"connections":[],"items":[],"services":[{"id":"lin`
	case Null:
		f.Body = "null"
	}
	return response{status: cmp.Or(f.Status, http.StatusOK), header: f.Header, chunks: [][]byte{[]byte(f.Body)}}
}

func resetConnection(w http.ResponseWriter) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(http.ErrAbortHandler) // HTTP/2 resets the stream instead.
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // This makes Close send RST. If it fails, Close still aborts the call.
	}
	conn.Close()
}

func writeForever(w io.Writer) {
	filler := bytes.Repeat([]byte("x"), 64<<10)
	_, err := io.WriteString(w, `{"padding":"`)
	for err == nil {
		_, err = w.Write(filler)
	}
}

func removeItem[T comparable](items []T, removed T) []T {
	return slices.DeleteFunc(items, func(item T) bool { return item == removed })
}

// Hold delays responses after they have been computed, so that a test can control the order of a race.
type Hold struct {
	match         Match
	once          bool
	arrived       chan struct{}
	released      chan struct{}
	signalArrival func()
	release       func()
}

// Hold delays the response to every matching call until Release.
func (s *Simulator) Hold(match Match) *Hold { return s.addHold(match, false) }

// HoldNext delays only the response to the next matching call.
func (s *Simulator) HoldNext(match Match) *Hold { return s.addHold(match, true) }

// Arrived is closed once a call is being held.
func (h *Hold) Arrived() <-chan struct{} { return h.arrived }

// Release sends the held responses and ends the hold. It may be called more than once.
func (h *Hold) Release() { h.release() }

func (s *Simulator) addHold(match Match, once bool) *Hold {
	h := &Hold{match: match, once: once, arrived: make(chan struct{}), released: make(chan struct{})}
	h.signalArrival = sync.OnceFunc(func() { close(h.arrived) })
	h.release = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.holds = removeItem(s.holds, h)
		close(h.released)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds = append(s.holds, h)
	return h
}

// findHold requires s.mu. It returns nil for a call that is not held.
func (s *Simulator) findHold(c call) *Hold {
	for _, h := range s.holds {
		if h.match.matches(c.resource, c.credential) {
			if h.once {
				s.holds = removeItem(s.holds, h)
			}
			return h
		}
	}
	return nil
}

func (h *Hold) waitForRelease(ctx context.Context) {
	if h == nil {
		return
	}
	h.signalArrival()
	select {
	case <-h.released:
	case <-ctx.Done():
	}
}
