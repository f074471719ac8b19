package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"switchboard/internal/testutil/gatewaytest"
)

func runWrkOnHandler(t *testing.T, body string, handler http.HandlerFunc) error {
	t.Parallel()
	self, err := procfs.Self()
	if _, lookupErr := exec.LookPath("wrk"); lookupErr != nil || err != nil {
		t.Skip("needs Linux and wrk")
	}
	s := &server{client: &gatewaytest.Process{URL: gatewaytest.Serve(t, handler)}, proc: self}
	request := fmt.Appendf(nil, "GET /%d HTTP/1.1\r\nHost: test\r\n\r\n", sequencePlaceholder)
	responses := []response{{rawRequest: request, body: []byte(body)}}
	_, err = (&harness{tempDirectory: t.TempDir()}).runWrk(wrkJob{server: s, responses: responses, connectionCount: 1, duration: time.Second, timed: true})
	return err
}

func TestSequencePlaceholderMakesEachRequestUnique(t *testing.T) {
	var seen sync.Map
	err := runWrkOnHandler(t, "valid", func(w http.ResponseWriter, r *http.Request) {
		if _, isDuplicate := seen.LoadOrStore(r.URL.Path, true); !isDuplicate {
			fmt.Fprint(w, "valid")
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestIncorrectResponseFailsTheRound(t *testing.T) {
	large := strings.Repeat("x", 2*maxComparedBytes)
	for name, c := range map[string]struct {
		validBody, first, rest string
		firstStatus            int
		expected               string
	}{
		"one incorrect body":        {"valid", "invalid", "valid", http.StatusOK, "1 got an incorrect response"},
		"one incorrect status":      {large, large, large, http.StatusBadGateway, "1 failed"},
		"truncated large responses": {large, "", "", http.StatusOK, "totaled only"},
	} {
		t.Run(name, func(t *testing.T) {
			var hasResponded atomic.Bool
			err := runWrkOnHandler(t, c.validBody, func(w http.ResponseWriter, _ *http.Request) {
				if hasResponded.Swap(true) {
					fmt.Fprint(w, c.rest)
					return
				}
				w.WriteHeader(c.firstStatus)
				fmt.Fprint(w, c.first)
			})
			if err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Fatalf("got %v, expected %q", err, c.expected)
			}
		})
	}
}
