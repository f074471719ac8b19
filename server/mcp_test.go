package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"switchboard/inflight"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/server/clients"
	"switchboard/server/mcp"
	"switchboard/upstream/simulator"
)

type object = gatewaytest.Object

var mcpWorkspace = simulator.Config{Services: 8, ConnectionsPerService: 3, Reasons: 8}

// mcpCaller is a client of revision 2025-11-25 or, if isLatest, of 2026-07-28.
type mcpCaller struct {
	t        *testing.T
	server   *Server
	key      string
	isLatest bool
}

// newMCPCaller gives s a clients file with one client, whose entry also has clientSettings. The file manifest.json has the tools' operations.
func newMCPCaller(t *testing.T, s *Server, clientSettings string) *mcpCaller {
	key, hash := clients.NewKey()
	files := map[string]string{
		"clients.yaml":  fmt.Sprintf("version: 1\naccounts: {main: {reason: {file: key}}}\nclients: [{name: assistant, account: main, key_hash: %q, %s}]", hash, clientSettings),
		"key":           simulator.ReasonKey("one"),
		"manifest.json": string(mcp.FormatManifest()),
		"other.json":    `{"name": "{ organization { name } }"}`,
	}
	s.Clients.Close()
	s.Clients, s.Limits.Batch = clients.New("clients.yaml", func(string) error { return nil }), 2
	if err := s.Clients.Load(func(path string) ([]byte, error) {
		if text, ok := files[filepath.Base(path)]; ok {
			return []byte(text), nil
		}
		return nil, os.ErrNotExist
	}); err != nil {
		t.Fatal(err)
	}
	return &mcpCaller{t: t, server: s, key: key}
}

func runWithMCPCaller(t *testing.T, config simulator.Config, clientSettings string, test func(*testing.T, *mcpCaller, *simulator.Simulator)) {
	runOnFakeClock(t, config, func(t *testing.T, s *Server, providers *simulator.Simulator) {
		test(t, newMCPCaller(t, s, clientSettings), providers)
	})
}

func (c *mcpCaller) newRequest(ctx context.Context, body string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/mcp", strings.NewReader(body))
	r.Header = http.Header{
		"Content-Type": {jsonType}, "Accept": {jsonType + ", " + eventStreamType}, "Authorization": {"Bearer " + c.key}, "Mcp-Protocol-Version": {"2025-11-25"},
	}
	return r
}

func (c *mcpCaller) newCallRequest(ctx context.Context, tool string, arguments object) *http.Request {
	meta := object{"progressToken": "p"}
	if c.isLatest {
		meta["io.modelcontextprotocol/protocolVersion"], meta["io.modelcontextprotocol/clientCapabilities"] = "2026-07-28", object{}
	}
	body, _ := json.Marshal(object{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": object{"name": tool, "arguments": arguments, "_meta": meta}})
	r := c.newRequest(ctx, string(body))
	if c.isLatest {
		r.Header["Mcp-Protocol-Version"], r.Header["Mcp-Method"], r.Header["Mcp-Name"] = []string{"2026-07-28"}, []string{"tools/call"}, []string{tool}
	}
	return r
}

func (c *mcpCaller) send(r *http.Request) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	c.server.ServeHTTP(recorder, r)
	return recorder
}

// toolResult is what a client receives for one call.
type toolResult struct {
	notes, text string
	isError     bool
	progress    []float64
	message     object // the JSON-RPC response
	header      http.Header
}

func (c *mcpCaller) parseResult(recorder *httptest.ResponseRecorder) (result toolResult) {
	result.header = recorder.Result().Header //nolint:bodyclose // A recorder has no connection.
	for _, text := range regexp.MustCompile(`(?m)\{"jsonrpc".*$`).FindAll(recorder.Body.Bytes(), -1) {
		var message struct {
			Params *struct{ Progress float64 }
			Result struct {
				Content []struct{ Text string }
				IsError bool
			}
		}
		_ = json.Unmarshal(text, &message)
		if message.Params != nil {
			result.progress = append(result.progress, message.Params.Progress)
		}
		for _, content := range message.Result.Content {
			result.notes, result.text, result.isError = result.text, content.Text, message.Result.IsError
			_ = json.Unmarshal(text, &result.message)
		}
	}
	if result.message == nil {
		c.t.Errorf("got no result in HTTP %d: %.300s", recorder.Code, recorder.Body)
	}
	return result
}

func (c *mcpCaller) callTool(tool string, arguments object) toolResult {
	return c.parseResult(c.send(c.newCallRequest(c.t.Context(), tool, arguments)))
}

// checkCall requires the result's notes and text to contain each of expected.
func (c *mcpCaller) checkCall(tool string, arguments object, expectsError bool, expected ...string) toolResult {
	c.t.Helper()
	result := c.callTool(tool, arguments)
	if result.isError != expectsError {
		c.t.Errorf("%s %.100v: got isError %v with %.300s", tool, arguments, result.isError, result.text)
	}
	for _, substring := range expected {
		checkContains(c.t, result.notes+result.text, substring)
	}
	return result
}

func TestMCPDirectResultEqualsTheSDKsResult(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
		providers.RenameReason(simulator.ReasonID(1), "a \"quoted\" \\ <name>\n\u2028é")
		for _, c.isLatest = range []bool{false, true} {
			for tool, arguments := range map[string]object{
				"list_connections": {"first": 3}, "get_connection_dependents": {"connection": "Linear · Platform"}, "get_reason_health": {"first": 7},
				"list_plugin_settings": {"reasons": "QUOTED"}, "get_schema": nil, "execute_query": {"query": "{ organization { reasons { name } } }"},
			} {
				time.Sleep(time.Minute) // The cached responses expire.
				r := c.newCallRequest(t.Context(), tool, arguments)
				r.Header.Set("Accept", "*/*") // Only the SDK accepts this.
				expected := c.parseResult(c.send(r))
				checkContains(t, expected.header.Get("Content-Type")+expected.header.Get("Cache-Control"), eventStreamType+"private, no-store")
				for range 2 { // A survey that fetched is executed once more before its response is cached.
					direct := c.checkCall(tool, arguments, false)
					checkContains(t, direct.header.Get("Content-Type"), jsonType)
					if diff := cmp.Diff(expected.message, direct.message); diff != "" {
						t.Errorf("%s: %s", tool, diff)
					}
				}
			}
		}
		for _, name := range []string{"Mcp-Name", "Mcp-Method", "Mcp-Protocol-Version", "Accept"} {
			c.callTool("list_connections", nil)
			r := c.newCallRequest(t.Context(), "list_connections", nil)
			r.Header.Set(name, "other")
			if got := c.send(r).Code; got != http.StatusBadRequest {
				t.Errorf("a cached call with an invalid %s got HTTP %d", name, got)
			}
		}
	})
}

func TestMCPResolvesNames(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
		for i, name := range []string{"Résumé", "Résumé writer", "Billing", "billing", "Twin", "Twin"} {
			providers.RenameReason(simulator.ReasonID(i+1), name)
		}
		for name, index := range map[string]int{
			"Résumé": 1, " RESUME ": 1, "Re\u0301sume\u0301": 1, "writer": 2, "Billing": 3, "billing": 4, strings.ToUpper(simulator.ReasonID(5)): 5,
		} {
			result := c.checkCall("get_reason_health", object{"reasons": []string{name}}, false, `"reasons":[{"id":"`+simulator.ReasonID(index))
			if count := strings.Count(result.text, `"health"`); count != 1 {
				t.Errorf("%q selected %d Reasons", name, count)
			}
		}
		c.checkCall("list_plugin_settings", object{"reasons": "writer", "services": "LINEAR"}, false, `taken to mean the Reason "Résumé writer"`, `"totalCount":1,`)
		c.checkCall("get_reason_health", object{"reasons": "BILLING"}, true, "more than one Reason", simulator.ReasonID(3), simulator.ReasonID(4))
		c.checkCall("get_reason_health", object{"reasons": "Twin"}, true, "more than one Reason", simulator.ReasonID(5), simulator.ReasonID(6))
		for _, unknown := range []string{"nobody", simulator.ReasonID(99)} {
			c.checkCall("get_reason_health", object{"reasons": unknown}, true, "no Reason has the name or id")
		}
		c.checkCall("list_connections", object{"services": "nothing"}, true, "no service has the name or id")

		connection := providers.Connections()[0]
		for _, name := range []string{strings.ToUpper(connection.Name), connection.ID} {
			c.checkCall("get_connection_dependents", object{"connection": name}, false, `"name":"`+connection.Name, `"done":true`)
		}
		c.checkCall("get_connection_dependents", object{"connection": "linear"}, true, "more than one connection")
		c.checkCall("get_connection_dependents", object{"connection": "reason:unknown"}, true, "no connection has")
	})
}

func TestMCPArguments(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		c.checkCall("list_connections", object{"statuses": []string{}, "search": "", "after": nil, "orderBy": "name"}, false, `"totalCount":24`)
		c.checkCall("list_connections", object{"status": "CONNECTED"}, true, `no argument "status"`, "statuses")
		c.checkCall("list_connections", object{"statuses": []string{"BROKEN"}}, true, "NEEDS_ATTENTION")
		c.checkCall("list_connections", object{"services": []int{1}}, true, "`services` must have only strings")
		c.checkCall("list_connections", object{"statuses": []any{nil}}, true, "`statuses` must have only strings")
		c.checkCall("list_connections", object{"orderBy": true}, true, "`orderBy` must have only strings")
		c.checkCall("list_connections", object{"statuses": []string{"<broken>"}}, true, "NEEDS_ATTENTION") // It is encoded with \u escapes.
		c.checkCall("get_connection_dependents", nil, true, "`connection` is required")
		c.checkCall("get_reason_health", object{"first": 0}, true, "`first` must be")
		c.checkCall("get_reason_health", object{"after": "x"}, true, "`after` must be")
		c.checkCall("list_events", nil, true, "HISTORY_DISABLED")
		c.checkCall("get_schema", object{"types": []string{"viewer"}}, false, "type Viewer {")
		c.checkCall("get_schema", object{"types": []string{"Nothing"}}, true, `no type "Nothing"`)
	})
}

func TestMCPExecutesOnlyQueries(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
		const several = `query Q($n: Int) { connections(first: $n) { nodes { provider } } } mutation M { refresh { __typename } }`
		for _, variables := range []any{object{"n": 1}, `{"n": 1}`} {
			c.checkCall("execute_query", object{"query": several, "operationName": "Q", "variables": variables}, false, `"nodes":[{"provider":"REASON"}]`)
		}
		c.checkCall("execute_query", object{"query": `{ ... @defer { connections { totalCount } } }`}, false, `{"data":{"connections":{"totalCount":24}}}`)
		providers.ResetCalls()
		c.checkCall("execute_query", object{"query": several}, true, "operationName")
		c.checkCall("execute_query", object{"query": several, "operationName": "M"}, true, "OPERATION_NOT_ALLOWED", "mutation")
		c.checkCall("execute_query", object{"query": `subscription { live { __typename } }`}, true, "OPERATION_NOT_ALLOWED", "subscription")
		c.checkCall("list_connections", nil, false)
		if count := providers.Calls(simulator.Match{}); count != 0 {
			t.Errorf("got %d provider calls, so the mutation invalidated the cache", count)
		}
	})
}

func TestMCPPagesFitTheSizeLimit(t *testing.T) {
	runWithMCPCaller(t, simulator.Config{Services: 100, ConnectionsPerService: 3, Reasons: 5}, "", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		c.checkCall("list_connections", nil, false, `"hasNextPage":true`)
		c.checkCall("list_plugin_settings", nil, false, `"hasNextPage":true`)
		c.checkCall("list_connections", object{"first": 300}, true, "the limit is 50000", "Lower `first`")
		c.checkCall("execute_query", object{"query": `{ organization { pluginSurvey { nodes { id key slug } } } }`}, true, "the limit is 50000", "Select fewer fields")

		seenIDs, pageCount := map[string]bool{}, 0
		for cursor := []string{"", ""}; cursor != nil; pageCount++ {
			page := c.checkCall("get_reason_health", object{"first": 2, "after": cursor[1]}, false)
			for _, id := range regexp.MustCompile(`"id":"[^"]+"`).FindAllString(page.text, -1) {
				seenIDs[id] = true
			}
			cursor = regexp.MustCompile("`after`: \"(.+)\"").FindStringSubmatch(page.notes)
		}
		if len(seenIDs) != 5 || pageCount != 3 {
			t.Errorf("got %d Reasons in %d pages, expected 5 in 3", len(seenIDs), pageCount)
		}
	})
}

func TestMCPPagesDependents(t *testing.T) {
	runWithMCPCaller(t, simulator.Config{Services: 1, ConnectionsPerService: 1, Reasons: 120}, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
		connection, idPattern := providers.Connections()[0].ID, regexp.MustCompile(`"reasonId":"[^"]+"`)
		expectedIDs := idPattern.FindAllString(c.checkCall("get_connection_dependents", object{"connection": connection, "first": 120}, false).text, -1)
		var ids []string
		for cursor := []string{"", ""}; cursor != nil; {
			page := c.checkCall("get_connection_dependents", object{"connection": connection, "after": cursor[1]}, false, "In all pages", `"reason":{"name":`, `"done":true`)
			pageIDs := idPattern.FindAllString(page.text, -1)
			cursor = regexp.MustCompile("`after`: \"(.+)\"").FindStringSubmatch(page.notes)
			if len(pageIDs) > 50 || cursor != nil && len(pageIDs) != 50 || !json.Valid([]byte(page.text)) {
				t.Fatalf("got %d Reasons, expected a valid page of 50: %.300s", len(pageIDs), page.text)
			}
			ids = append(ids, pageIDs...)
		}
		slices.Sort(ids)
		if slices.Sort(expectedIDs); len(ids) <= 50 || !slices.Equal(ids, expectedIDs) {
			t.Errorf("got %d Reasons in pages, expected the same %d as in one page, and more than 50", len(ids), len(expectedIDs))
		}
	})
}

func TestMCPReportsStaleAndMissingData(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
		if notes := c.checkCall("list_connections", nil, false).notes; notes != "" {
			t.Errorf("fresh data has the note %q", notes)
		}
		c.checkCall("execute_query", object{"query": `{ turnZero { connections { id } } organization { id } }`}, false, "INCOMPLETE: part of the data", "FORBIDDEN")
		providers.SetFault(simulator.Match{}, simulator.Fault{Kind: simulator.ServerError})
		time.Sleep(time.Minute)
		c.checkCall("list_connections", nil, false, "STALE: ", `"totalCount":24`)
		time.Sleep(10 * time.Minute)
		c.checkCall("list_connections", object{"services": "linear"}, true, "could not be looked up", "UPSTREAM_UNAVAILABLE")
		c.checkCall("get_reason_health", object{"reasons": "Billing"}, true, "UPSTREAM_UNAVAILABLE")
	})
}

// slowSurvey has 1,000 pairs, which take 100 s at its quota.
var slowSurvey = simulator.Config{Services: 100, ConnectionsPerService: 1, Reasons: 10, Quota: 10}

func TestMCPSurveyReportsProgressAndContinuesInTheNextCall(t *testing.T) {
	runWithMCPCaller(t, slowSurvey, "", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		startTime := time.Now()
		first := c.checkCall("list_plugin_settings", nil, false, "INCOMPLETE: of 1000 pairs")
		if elapsed := time.Since(startTime); elapsed > 55*time.Second || len(first.progress) < 3 || first.progress[0] >= first.progress[2] {
			t.Errorf("got the progress %v in %v", first.progress, elapsed)
		}
		time.Sleep(time.Minute)
		if notes := c.checkCall("list_plugin_settings", nil, false, `"done":true`).notes; notes != "" {
			t.Errorf("the complete survey has the note %q", notes)
		}
	})
}

func TestMCPSurveyStopsWithItsRequest(t *testing.T) {
	for name, testCase := range map[string]struct {
		cancelAfter        time.Duration
		isLatest, isShared bool
	}{
		"during a query": {cancelAfter: 5 * time.Second}, "between queries": {cancelAfter: 9500 * time.Millisecond, isLatest: true},
		"unless another request needs it": {cancelAfter: 15 * time.Second, isShared: true},
	} {
		t.Run(name, func(t *testing.T) {
			runWithMCPCaller(t, slowSurvey, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
				c.isLatest = testCase.isLatest
				if testCase.isShared {
					time.AfterFunc(time.Second, func() {
						other := newClient()
						close(other.mayRead)
						other.header = http.Header{"Authorization": {"Bearer " + c.key}}
						other.start(t, c.server, "", `{ organization { pluginSurvey { totalCount } } }`)
					})
				}
				ctx, cancel := context.WithTimeout(t.Context(), testCase.cancelAfter)
				defer cancel()
				startTime := time.Now()
				c.send(c.newCallRequest(ctx, "list_plugin_settings", nil))
				if elapsed := time.Since(startTime); elapsed != testCase.cancelAfter {
					t.Errorf("the request ended after %v", elapsed)
				}
				time.Sleep(time.Second)
				providers.ResetCalls()
				time.Sleep(20 * time.Second)
				if count := providers.Calls(simulator.Match{}); (count > 50) != testCase.isShared || !testCase.isShared && count > 3 {
					t.Errorf("got %d provider calls after the cancellation", count)
				}
			})
		})
	}
}

func TestMCPSurveyReturnsItsPartialResultDuringADrain(t *testing.T) {
	runWithMCPCaller(t, slowSurvey, "", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		c.server.Drain()
		time.AfterFunc(12*time.Second, c.server.EndStreams)
		startTime := time.Now()
		result := c.checkCall("list_plugin_settings", nil, false, "INCOMPLETE")
		if elapsed := time.Since(startTime); elapsed > 22*time.Second || result.header.Get("Connection") != "close" {
			t.Errorf("the call took %v, and has the header %v", elapsed, result.header)
		}
	})
}

func TestMCPEnforcesStoredDocuments(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "documents: manifest.json", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		calls := map[string]object{
			"list_connections": nil, "get_connection_dependents": {"connection": "Linear · Platform"}, "get_reason_health": nil,
			"list_plugin_settings": {"services": "linear"}, "get_schema": nil,
		}
		for tool, arguments := range calls { // This also fills the response cache of the same account.
			c.checkCall(tool, arguments, false)
		}
		c.checkCall("execute_query", object{"query": "{ organization { name } }"}, true, "OPERATION_NOT_ALLOWED")

		c = newMCPCaller(t, c.server, "documents: other.json")
		calls["list_events"], calls["execute_query"] = nil, object{"query": "{ __schema { types { name } } }"}
		for tool, arguments := range calls {
			c.checkCall(tool, arguments, true, "OPERATION_NOT_ALLOWED")
		}
		c.checkCall("execute_query", object{"query": "{ organization { name } }"}, false)
	})
}

func TestMCPAppliesTheClientsRate(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "rate: 0.5", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		arguments := object{"services": "Linear"}
		c.checkCall("list_connections", arguments, false, `"totalCount":3`) // Its second request waits for the rate.
		c.checkCall("list_connections", arguments, true, "TOO_MANY_REQUESTS")
		c.checkCall("list_connections", nil, true, "TOO_MANY_REQUESTS")
		time.Sleep(2 * time.Second)
		c.checkCall("list_connections", arguments, false)
		for outcome, expected := range map[string]float64{"ok": 2, "rejected": 3, "cached": 1} {
			if got := testutil.ToFloat64(c.server.Metrics.Requests.WithLabelValues("mcp", outcome)); got != expected {
				t.Errorf("counted %v requests as %s, expected %v", got, outcome, expected)
			}
		}
	})
}

func TestMCPCountsEveryMessageTowardTheRate(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "rate: 0.5", func(t *testing.T, c *mcpCaller, _ *simulator.Simulator) {
		const ping = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
		for range 3 { // as in a handshake
			if got := c.send(c.newRequest(t.Context(), ping)).Code; got != http.StatusOK {
				t.Errorf("a sequential ping got HTTP %d", got)
			}
		}
		c.checkCall("get_schema", object{"unknown": 1}, true, "TOO_MANY_REQUESTS")
		if got := c.send(c.newRequest(t.Context(), "{"+strings.Repeat(" ", 100<<10))).Code; got != http.StatusTooManyRequests {
			t.Errorf("a large invalid message got HTTP %d, expected 429 before decoding", got)
		}
		statuses := make(chan int, 3)
		for range 3 {
			go func() { statuses <- c.send(c.newRequest(t.Context(), ping)).Code }()
		}
		if got := slices.Sorted(slices.Values([]int{<-statuses, <-statuses, <-statuses})); !slices.Equal(got, []int{200, 429, 429}) {
			t.Errorf("concurrent pings got the statuses %v, expected one 200 and two 429", got)
		}
	})
}

func TestMCPLimitsMessages(t *testing.T) {
	runWithMCPCaller(t, mcpWorkspace, "", func(t *testing.T, c *mcpCaller, providers *simulator.Simulator) {
		c.server.Memory = inflight.NewPools(4 << 20)
		const ping = `{"jsonrpc":"2.0","id":%d,"method":"ping"}`
		for body, expected := range map[string]int{
			strings.Repeat(" ", 1<<20+1):                         http.StatusRequestEntityTooLarge,
			fmt.Sprintf("["+ping+","+ping+"]", 1, 2):             http.StatusOK,
			fmt.Sprintf("["+ping+","+ping+","+ping+"]", 1, 2, 3): http.StatusBadRequest,
			"{": http.StatusBadRequest,
		} {
			r := c.newRequest(t.Context(), body)
			r.Header.Del("Mcp-Protocol-Version")
			if got := c.send(r); got.Code != expected {
				t.Errorf("%.50s: got HTTP %d, expected %d: %s", body, got.Code, expected, got.Body)
			}
		}

		// A large message holds its memory while the call waits for a provider.
		large, hold := object{"query": statusQuery + strings.Repeat(" ", 500<<10)}, providers.Hold(simulator.Match{})
		go c.checkCall("execute_query", large, false)
		synctest.Wait()
		if usedBytes, _ := c.server.Memory.Uploads.Usage(); usedBytes < 500<<10 {
			t.Errorf("the message holds only %d bytes", usedBytes)
		}
		hold.Release()
		time.Sleep(time.Second)
		for _, pool := range []*inflight.Memory{c.server.Memory.Uploads, c.server.Memory.Requests, c.server.Memory.Responses} {
			if usedBytes, _ := pool.Usage(); usedBytes != 0 {
				t.Errorf("%d bytes are still reserved", usedBytes)
			}
		}
	})
}
