package main

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// faultWindow records when one kind of fault may affect responses. Faults may overlap.
type faultWindow struct {
	mu     sync.Mutex
	faults []*fault
}

// fault is one injected fault.
type fault struct {
	name        string
	start, end  time.Time     // end is zero while the fault is active
	gracePeriod time.Duration // how long it may affect responses after end
}

func (f *fault) isActiveAfter(t time.Time) bool {
	return f.end.IsZero() || t.Before(f.end.Add(f.gracePeriod))
}

// begin records a fault that is active from now until gracePeriod after the call to end.
func (w *faultWindow) begin(name string, gracePeriod time.Duration) (end func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := &fault{name: name, start: time.Now(), gracePeriod: gracePeriod}
	w.faults = append(w.faults, f)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		f.end = time.Now()
	}
}

// wasActiveSince reports whether a fault or its grace period was active at any time from t until now.
func (w *faultWindow) wasActiveSince(t time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.faults, func(f *fault) bool { return f.isActiveAfter(t) })
}

// describeAround describes the last two faults and any other that was active after t, with times relative to t.
func (w *faultWindow) describeAround(t time.Time) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var descriptions []string
	for i, f := range w.faults {
		if i < len(w.faults)-2 && !f.isActiveAfter(t) {
			continue
		}
		end := "and still active"
		if !f.end.IsZero() {
			end = fmt.Sprintf("to %s, with a grace period until %s", formatOffset(f.end, t), formatOffset(f.end.Add(f.gracePeriod), t))
		}
		descriptions = append(descriptions, fmt.Sprintf("%s from %s %s", f.name, formatOffset(f.start, t), end))
	}
	return formatList(descriptions)
}
