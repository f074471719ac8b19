package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"switchboard/internal/testutil/child"
)

//go:embed wrk.lua
var wrkScript []byte

const (
	defaultConnectionCount = 32

	// wrk replaces sequencePlaceholder in a request with a unique number of the same length.
	sequencePlaceholder = 1_000_000_000

	// maxComparedBytes is the response size above which the comparison would make wrk slower than the server.
	maxComparedBytes = 32 << 10
)

// wrkJob is one run of wrk.
type wrkJob struct {
	server          *server
	responses       []response
	connectionCount int
	duration        time.Duration
	sequenceOffset  int // added to sequencePlaceholder for the first request
	timed           bool
}

// round is the result of one timed run of a load generator.
type round struct {
	requestCount   int
	rate           float64 // operations per second
	p50, p99       float64 // seconds
	cpuUtilization float64 // the fraction of its core that the server used
}

func findMinResponseSize(responses []response) int {
	return len(slices.MinFunc(responses, func(a, b response) int { return len(a.body) - len(b.body) }).body)
}

func (h *harness) runWrk(job wrkJob) (round, error) {
	path := filepath.Join(h.tempDirectory, "wrk.lua")
	err := os.WriteFile(path, wrkScript, 0o600)
	for i, r := range job.responses {
		pathPrefix := filepath.Join(h.tempDirectory, strconv.Itoa(i+1))
		err = errors.Join(err, os.WriteFile(pathPrefix+".request", r.rawRequest, 0o600), os.WriteFile(pathPrefix+".response", r.body, 0o600))
	}
	mode, smallest := "read", findMinResponseSize(job.responses)
	if job.timed && smallest > maxComparedBytes {
		mode = "count"
	}
	cpuBefore, cpuErr := job.server.readCPUSeconds()
	if err := errors.Join(err, cpuErr); err != nil {
		return round{}, err
	}
	out, err := child.Output("wrk", "-t1", fmt.Sprint("-c", job.connectionCount), fmt.Sprint("-d", job.duration.Seconds()), "--timeout=10s",
		"-s", path, job.server.client.URL, "--", h.tempDirectory, strconv.Itoa(len(job.responses)),
		strconv.Itoa(sequencePlaceholder), strconv.Itoa(sequencePlaceholder+job.sequenceOffset), mode)
	cpuAfter, cpuErr := job.server.readCPUSeconds()
	if err := errors.Join(err, cpuErr); err != nil {
		return round{}, err
	}

	var requests, received, micros, p50Micros, p99Micros, failedCount, mismatchCount int
	var sample string
	_, result, _ := strings.Cut(out, "\nresult ")
	_, err = fmt.Sscanf(result, "%d %d %d %d %d %d %d %q", &requests, &received, &micros, &p50Micros, &p99Micros, &failedCount, &mismatchCount, &sample)
	if err != nil {
		return round{}, fmt.Errorf("reading wrk's output: %w\n%s", err, out)
	}
	switch {
	case failedCount+mismatchCount > 0:
		return round{}, fmt.Errorf("of %d requests, %d failed and %d got an incorrect response: %s", requests, failedCount, mismatchCount, sample)
	case received < requests*smallest:
		return round{}, fmt.Errorf("%d responses of at least %d bytes totaled only %d bytes", requests, smallest, received)
	case requests == 0 && job.timed:
		return round{}, fmt.Errorf("no response arrived within %s: raise --duration", job.duration)
	}
	seconds := float64(micros) / 1e6
	return round{
		requestCount: requests, rate: float64(requests) / seconds,
		p50: float64(p50Micros) / 1e6, p99: float64(p99Micros) / 1e6, cpuUtilization: (cpuAfter - cpuBefore) / seconds,
	}, nil
}
