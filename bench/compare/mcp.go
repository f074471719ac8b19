package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"time"

	"github.com/prometheus/procfs"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/oidctest"
	"switchboard/internal/testutil/results"
	"switchboard/server/mcp"
	"switchboard/upstream/simulator"
)

const (
	maxMCPCPURatio = 3
	// mcpTTLFlag prevents a renewal, which would change `fetchedAt` during a round.
	mcpTTLFlag = "--cache-ttl=30m"

	toolCallFormat = `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"list_connections","arguments":{"first":%d},"_meta":{` +
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{},` +
		`"io.modelcontextprotocol/clientInfo":{"name":"compare","version":"1"},"progressToken":%[1]d}}}` + "\n"
)

// compareMCP compares the CPU time of the tool list_connections, over each transport, with that of its GraphQL request.
func (h *harness) compareMCP() error {
	p := startProviders(simulator.DefaultConfig())
	defer p.Close()
	issuer := oidctest.Start()
	defer issuer.Close()
	clientsFile, secrets, err := h.writeClientsFile(issuer)
	if err != nil {
		return err
	}
	results.PrintTable("MCP", fmt.Sprintf("One caller has %d requests in progress. Each ratio is of CPU time, to the GraphQL request.", defaultConnectionCount),
		"Workload", "Interface", "Operations/s", "CPU time", "Ratio", "Target", "Verdict")
	for _, w := range []mcpWorkload{{kind: cached, pageSize: 5}, {kind: cached, pageSize: 120}, {kind: executed, pageSize: 5}, {kind: executed, pageSize: 120}} {
		if w.providers, w.key = p, secrets[getCallerName(0)+"-service"]; h.isRowSelected(w.formatName()) {
			if err := h.compareMCPWorkload(w, clientsFile); err != nil {
				return err
			}
		}
	}
	return nil
}

type mcpWorkload struct {
	kind      string
	pageSize  int
	providers providers
	key       string
}

func (w mcpWorkload) formatName() string { return fmt.Sprint(w.pageSize, " connections, ", w.kind) }

func (h *harness) compareMCPWorkload(w mcpWorkload, clientsFile string) error {
	s, err := h.startGateway(w.kind, w.providers, "--clients", clientsFile, mcpTTLFlag)
	if err != nil {
		return err
	}
	defer s.stop()
	var manifest map[string]string
	if err := json.Unmarshal(mcp.FormatManifest(), &manifest); err != nil {
		return err
	}
	query := gatewaytest.Request{
		Query: manifest["mcp_list_connections"], Variables: gatewaytest.Object{"first": w.pageSize}, Credentials: gatewaytest.Credentials{Reason: w.key},
	}
	queryResponse, err := s.recordRequest(func(string) gatewaytest.Request { return query }, "")
	if err != nil {
		return err
	}
	if _, err := checkComplete(queryResponse.body); err != nil {
		return err
	}
	callResponse, err := s.recordToolCall(w, queryResponse.body)
	if err != nil {
		return err
	}
	newWrkRound := func(r response) func() (round, error) {
		return func() (round, error) {
			return h.runWrk(wrkJob{server: s, responses: []response{r}, connectionCount: defaultConnectionCount, duration: h.Duration, timed: true})
		}
	}
	candidates := []*candidate{
		{variant: "GraphQL", measureRound: newWrkRound(queryResponse)},
		{variant: "/mcp", measureRound: newWrkRound(callResponse)},
		{variant: "gateway mcp", measureRound: func() (round, error) { return h.timeStdioCalls(w) }},
	}
	if err := h.runComparison(comparison{name: w.formatName(), candidates: candidates, roundCount: h.Rounds}); err != nil {
		return err
	}
	for i, c := range candidates {
		ratio, target, verdict := results.Median(computeRatios(c, candidates[0], getCPUTime)), "", ""
		if i > 0 {
			target, verdict = fmt.Sprint("at most ", maxMCPCPURatio, "x"), formatVerdict(ratio <= maxMCPCPURatio)
		}
		results.PrintRow(fmt.Sprintf("%s (%.0f kB)", w.formatName(), float64(len(queryResponse.body))/1000), c.variant, formatInteger(c.medianRate()),
			fmt.Sprintf("%.0f µs", computeMedian(c.rounds, getCPUTime)*1e6), formatRatio(ratio), target, verdict)
	}
	return nil
}

// recordToolCall returns a warm call's request and response, whose text must equal expectedText.
func (s *server) recordToolCall(w mcpWorkload, expectedText []byte) (recorded response, _ error) {
	newRequest := func() *http.Request {
		request, _ := http.NewRequest(http.MethodPost, s.client.URL+mcp.Path, bytes.NewReader(fmt.Appendf(nil, toolCallFormat, 1, w.pageSize)))
		request.Header = http.Header{
			"Authorization": {"Bearer " + w.key}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
			"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"tools/call"}, "Mcp-Name": {"list_connections"},
		}
		return request
	}
	for range 2 {
		latest, err := s.client.RoundTrip(newRequest())
		if err != nil {
			return response{}, err
		}
		recorded.body = latest.Body
	}
	text, err := parseToolText(recorded.body)
	if err != nil || text != string(expectedText) {
		return response{}, errors.Join(err, fmt.Errorf("the tool's result differs from the GraphQL response: %.300s", recorded.body))
	}
	var rawRequest bytes.Buffer
	err = newRequest().Write(&rawRequest)
	recorded.rawRequest = rawRequest.Bytes()
	return recorded, err
}

// parseToolText returns the only text of a successful result, which may be in a server-sent event.
func parseToolText(body []byte) (string, error) {
	var message struct {
		Result struct {
			Content []struct{ Text string }
			IsError bool
		}
	}
	if json.Unmarshal(bytes.TrimPrefix(body, []byte("event: message\ndata: ")), &message) != nil || message.Result.IsError || len(message.Result.Content) != 1 {
		return "", fmt.Errorf("expected a result with one text, got %.300s", body)
	}
	return message.Result.Content[0].Text, nil
}

// timeStdioCalls starts `gateway mcp`, and keeps defaultConnectionCount calls in progress for one round. It checks the size of each response.
func (h *harness) timeStdioCalls(w mcpWorkload) (round, error) {
	cmd := exec.Command("taskset", "-c", h.serverCore, h.gatewayBinary, "mcp", "--reason-url", w.providers.URL, "--turnzero-url", w.providers.URL, mcpTTLFlag)
	if w.kind == executed {
		cmd.Args = append(cmd.Args, "--no-response-cache")
	}
	cmd.Env, cmd.SysProcAttr = []string{"REASON_API_KEY=" + simulator.ReasonKey(getCallerName(0))}, child.DieWithParent()
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		return round{}, err
	}
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	proc, err := procfs.NewProc(cmd.Process.Pid)
	if err != nil {
		return round{}, err
	}
	s, reader, id := &server{proc: proc}, bufio.NewReaderSize(output, 1<<20), sequencePlaceholder
	sendCall := func() {
		id++
		_, _ = fmt.Fprintf(input, toolCallFormat, id, w.pageSize) // If this fails, so does the next read.
	}
	var expectedSize int
	for range 2 {
		sendCall()
		line, readErr := reader.ReadSlice('\n')
		if _, err := parseToolText(line); err != nil {
			return round{}, errors.Join(readErr, err)
		}
		expectedSize = len(line)
	}

	var callCount int
	var seconds float64
	cpuSeconds, err := s.measureCPUSeconds(func() error {
		startTime := time.Now()
		for range defaultConnectionCount {
			sendCall()
		}
		for pendingCount := defaultConnectionCount; pendingCount > 0; callCount++ {
			if line, err := reader.ReadSlice('\n'); len(line) != expectedSize {
				return errors.Join(err, fmt.Errorf("expected a response of %d bytes, got %.300s", expectedSize, line))
			}
			if seconds = time.Since(startTime).Seconds(); seconds < h.Duration.Seconds() {
				sendCall()
			} else {
				pendingCount--
			}
		}
		return nil
	})
	return round{requestCount: callCount, rate: float64(callCount) / seconds, cpuUtilization: cpuSeconds / seconds}, err
}
