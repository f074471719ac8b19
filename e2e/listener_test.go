//go:build unix

package e2e

import (
	"bufio"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
)

// startWithLogPipe starts a gateway under `ulimit -n 128`. It reads standard error only up to the line that has the addresses.
func startWithLogPipe(t *testing.T) (_ *gatewaytest.Gateway, _ *exec.Cmd, logPipe *os.File) {
	t.Helper()
	cmd := gatewaytest.NewCommand(t, nil, "--admin-listen=127.0.0.1:0", "--reason-url="+startSmallSimulator(t).URL)
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 128 && exec "$@"`, "sh"}, cmd.Args...)
	logPipe, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	cmd.Stderr = writer
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), logPipe.Close() })
	var line struct{ URL, Admin string }
	for lines := bufio.NewScanner(logPipe); line.Admin == ""; {
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &line) != nil {
			t.Fatalf("expected the addresses, got %q", lines.Text())
		}
	}
	client := &http.Client{Transport: new(http.Transport)}
	return &gatewaytest.Gateway{Process: &gatewaytest.Process{URL: line.URL, AdminURL: line.Admin, Client: client}}, cmd, logPipe
}

func checkExitOnSIGTERM(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	_ = cmd.Process.Signal(syscall.SIGTERM)
	if err := cmd.Wait(); err != nil {
		t.Errorf("the gateway ended with %v", err)
	}
}

func TestUnreadStandardErrorBlocksNeitherRequestsNorShutdown(t *testing.T) {
	t.Parallel()
	g, cmd, _ := startWithLogPipe(t)
	for range 1000 { // Their lines exceed the pipe's 64 KiB.
		g.Query(t, gatewaytest.Credentials{}, "{ __typename }").RequireOK(t)
	}
	checkExitOnSIGTERM(t, cmd)
}

func TestClosedStandardErrorDropsAndCountsLines(t *testing.T) {
	t.Parallel()
	g, cmd, logPipe := startWithLogPipe(t)
	logPipe.Close()
	for i := range 2 {
		g.Query(t, gatewaytest.Credentials{}, "{ __typename }").RequireOK(t)
		waitUntilMetricEquals(t, g, float64(i+1), "switchboard_log_lines_dropped_total")
	}
	checkExitOnSIGTERM(t, cmd)
}

func TestIdleConnectionsLeaveDescriptorsForCallersProvidersAndMetrics(t *testing.T) {
	t.Parallel()
	g, _, _ := startWithLogPipe(t)
	for _, url := range []string{g.URL, g.AdminURL} {
		for range 200 {
			conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
		}
	}
	g.Query(t, supportTeam, "{ organization { name } }").RequireOK(t)
	assertEqual(t, "/healthz", g.Get(t, g.URL+"/healthz").Status, http.StatusOK)
	assertEqual(t, "open connections", g.ReadMetric(t, "switchboard_open_connections"), 64)
	assertEqual(t, "shed connections", g.ReadMetric(t, "switchboard_connections_shed_total"), 201-64)
}

func TestHeaderLimitFitsTwoTokensAndALongGET(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2"} {
		var flags []string
		p := newKeyPair(t, "gateway")
		if protocol == "HTTP/2" {
			flags = p.install(newConfigDirectory(t))
		}
		g, _ := startSimulated(t, flags...)
		trustCertificates(g, p)
		token := strings.Repeat("x", 16<<10)
		g.Send(t, gatewaytest.Request{
			Credentials: gatewaytest.Credentials{Reason: token, TurnZero: token}, Get: true, Query: "{ __typename }" + strings.Repeat(" ", 90<<10),
		}).RequireOK(t)
		if protocol == "HTTP/1.1" { // An HTTP/2 client does not send headers over the advertised limit.
			_, status, _ := g.OpenSocket(t.Context(), http.Header{"X-Padding": {strings.Repeat("x", 140<<10)}})
			assertEqual(t, "status for 140 KiB of headers", status, http.StatusRequestHeaderFieldsTooLarge)
		}
	}
}

func TestSubscriptionsKeepTheirConnectionsAtMaxConnections(t *testing.T) {
	t.Parallel()
	providers := startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--max-connections=3")
	streams := []stream{subscribeOverSSE(t, g, allUpdatesRequest), subscribeOverWebSocket(t, g, allUpdatesRequest)}
	for _, events := range streams {
		events.readUpdate(t)
	}
	for range 5 {
		socket, _, err := g.OpenSocket(t.Context(), nil)
		if err == nil {
			_ = socket.Send("connection_init", "", nil)
			_, err = socket.Next()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	breakLinear(providers)
	for _, events := range streams {
		events.expectChanges(t, "CHANGED linear-c0 CONNECTED>NEEDS_ATTENTION")
	}
	assertEqual(t, "shed connections", g.ReadMetric(t, "switchboard_connections_shed_total"), 4)
}
