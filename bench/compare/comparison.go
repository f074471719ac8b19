package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
)

const defaultCallerCount = 20

// comparison is a set of candidates whose rounds are interleaved.
type comparison struct {
	name            string
	candidates      []*candidate
	roundCount      int
	callerCount     int // defaultCallerCount unless set
	connectionCount int // defaultConnectionCount unless set

	expectedData map[dataKey]json.RawMessage // the first data returned for each key
}

type dataKey struct{ providers, caller string }

// candidate is a server, its workload and its results.
type candidate struct {
	kind               string
	variant            string // distinguishes candidates of one kind
	providers          providers
	flags              []string // the gateway's
	workload           workload
	expectedErrorCount int  // in each response
	usesWebSocket      bool // instead of wrk

	// measureRound, if set, runs one round on servers of its own. The fields from providers to usesWebSocket are then unused.
	measureRound func() (round, error)
	// minRateRatio and maxCPURatio are targets relative to the comparison's first candidate. Zero means no target.
	minRateRatio, maxCPURatio float64

	server     *server
	responses  []response // one for each caller
	sentCount  int
	rounds     []round
	peakMemory float64 // in bytes
}

func (c *candidate) medianRate() float64 { return computeMedian(c.rounds, getRate) }
func (c *candidate) medianP50() float64 {
	return computeMedian(c.rounds, func(r round) float64 { return r.p50 })
}
func (c *candidate) medianP99() float64 {
	return computeMedian(c.rounds, func(r round) float64 { return r.p99 })
}
func (c *candidate) medianCPUUtilization() float64 {
	return computeMedian(c.rounds, func(r round) float64 { return r.cpuUtilization })
}

// computeRatios returns a's metric divided by b's for each round, so that a slow period of the machine affects both.
func computeRatios(a, b *candidate, metric func(round) float64) []float64 {
	values := make([]float64, len(a.rounds))
	for i := range values {
		values[i] = metric(a.rounds[i]) / metric(b.rounds[i])
	}
	return values
}

func getRate(r round) float64 { return r.rate }

// getCPUTime returns the server's CPU time per operation, in seconds.
func getCPUTime(r round) float64 { return r.cpuUtilization / r.rate }

// runComparison starts a new server for each candidate, runs the rounds, and stores the results in the candidates.
func (h *harness) runComparison(r comparison) error {
	log.Print("  ", r.name)
	r.callerCount, r.connectionCount = cmp.Or(r.callerCount, defaultCallerCount), cmp.Or(r.connectionCount, defaultConnectionCount)
	r.expectedData = map[dataKey]json.RawMessage{}
	defer func() {
		for _, c := range r.candidates {
			if c.server != nil {
				c.server.stop()
			}
		}
	}()
	steps := []func(comparison, *candidate) error{h.startCandidate, h.warmUp}
	for range r.roundCount {
		steps = append(steps, h.timeRound)
	}
	order := slices.Clone(r.candidates)
	for _, step := range append(steps, h.profileCandidate) {
		for _, c := range order {
			if err := step(r, c); err != nil {
				return fmt.Errorf("%s: %w", r.formatLabel(c), err)
			}
		}
		slices.Reverse(order) // This cancels a drift in the machine's speed.
	}
	return nil
}

func (r comparison) formatLabel(c *candidate) string {
	return strings.TrimSpace(r.name + " " + c.kind + " " + c.variant)
}

func (h *harness) startCandidate(_ comparison, c *candidate) (err error) {
	switch {
	case c.measureRound != nil:
	case c.kind == baseline:
		c.server, err = h.startBaseline(c.providers, c.workload)
	case c.kind == varnish:
		c.server, err = h.startVarnish(c.providers)
	case isPeer(c.kind):
		c.server, err = h.startPeer(c.kind, c.providers)
	default:
		c.server, err = h.startGateway(c.kind, c.providers, c.flags...)
	}
	return err
}

// warmUp warms a peer's JIT. It also compares, under load, the responses that are too large to compare in a timed round.
func (h *harness) warmUp(r comparison, c *candidate) error {
	if c.server == nil {
		return nil
	}
	err := r.warmCallers(c)
	switch {
	case err != nil:
	case isPeer(c.kind) && c.kind != varnish:
		_, err = h.generateLoad(r, c, h.WarmUp, false)
	case findMinResponseSize(c.responses) > maxComparedBytes:
		_, err = h.generateLoad(r, c, time.Second, false)
	}
	return err
}

func (h *harness) timeRound(r comparison, c *candidate) error {
	if c.measureRound != nil {
		measured, err := c.measureRound()
		c.rounds = append(c.rounds, measured)
		return err
	}
	if err := r.warmCallers(c); err != nil {
		return err
	}
	measured, err := h.generateLoad(r, c, h.Duration, true)
	if err != nil {
		return err
	}
	c.rounds = append(c.rounds, measured)
	c.peakMemory, err = c.server.readPeakMemory()
	return err
}

func (h *harness) generateLoad(r comparison, c *candidate, duration time.Duration, timed bool) (round, error) {
	if c.usesWebSocket {
		return c.server.generateWebSocketLoad(c.workload(getCallerName(0)), duration, len(c.responses[0].body))
	}
	measured, err := h.runWrk(wrkJob{c.server, c.responses, r.connectionCount, duration, c.sentCount, timed})
	if err != nil {
		return round{}, err
	}
	// wrk leaves one request pending on each connection, and builds one more that it does not send.
	c.sentCount += measured.requestCount + r.connectionCount + 1
	measured.rate *= float64(max(1, len(c.workload(getCallerName(0)).Batch)))
	return measured, c.server.waitUntilIdle()
}

// warmCallers refills each caller's cache, which may have expired during the other candidates' rounds, and checks the responses.
func (r comparison) warmCallers(c *candidate) error {
	if c.responses == nil {
		c.responses = make([]response, r.callerCount)
	}
	record := c.server.recordRequest
	if c.usesWebSocket {
		record = c.server.recordOverWebSocket
	}
	for i, previous := range c.responses {
		latest, err := record(c.workload, getCallerName(i))
		if err == nil && !bytes.Equal(latest.body, previous.body) {
			err = r.checkResponse(c, getCallerName(i), latest)
		}
		if err != nil {
			return err
		}
		c.responses[i] = latest
	}
	return c.server.waitUntilIdle()
}

// checkResponse requires the data that the first candidate with the same providers returned to caller.
func (r comparison) checkResponse(c *candidate, caller string, got response) error {
	if c.kind == baseline {
		caller = getCallerName(0)
	}
	body, err := got.decompressBody()
	if err != nil {
		return err
	}
	for _, item := range splitBatch(body) {
		data, err := checkErrorCount(item, c.expectedErrorCount)
		if err != nil {
			return err
		}
		from := dataKey{c.providers.URL, caller}
		if r.expectedData[from] == nil {
			r.expectedData[from] = data
		}
		if err := checkSameData(r.expectedData[from], data); err != nil {
			return err
		}
	}
	return nil
}
