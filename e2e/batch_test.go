package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func newBatch(queries ...string) gatewaytest.Request {
	batch := gatewaytest.Request{Credentials: supportTeam, Batch: []gatewaytest.Request{}}
	for _, query := range queries {
		batch.Batch = append(batch.Batch, gatewaytest.Request{Query: query})
	}
	return batch
}

// getBatchCodes returns the first error code of each operation in a batch, or "".
func getBatchCodes(response *gatewaytest.Response) (codes []string) {
	for _, each := range response.Batch {
		codes = append(codes, append(each.Codes(), "")[0])
	}
	return codes
}

func TestBatchReturnsEachResultInOrder(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t)
	batch := newBatch(linearQuery, `{ nothing }`, deferredSettingsQuery, updatesQuery, "", linearQuery)
	batch.Header = http.Header{"Accept": {gatewaytest.AcceptDefer}}
	response := g.Send(t, batch)
	assertEqual(t, "codes", getBatchCodes(response), []string{"", "GRAPHQL_VALIDATION_FAILED", "", "BAD_REQUEST", "BAD_REQUEST", ""})
	assertResponse(t, response.Batch[5], linearHealthy)
	assertEqual(t, "settings", response.Batch[2].CountSettings(), simulator.DefaultConfig().Reasons)
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Connections: 1, simulator.Reasons: 1, simulator.Settings: simulator.DefaultConfig().Reasons})

	breakLinear(providers)
	response = g.Send(t, newBatch(linearQuery, gatewaytest.RefreshMutation, linearQuery))
	assertResponse(t, response.Batch[0], linearHealthy)
	assertResponse(t, response.Batch[2], linearBroken)
}

func TestRepeatedBatchHitsTheResponseCacheForItsCallerOnly(t *testing.T) {
	t.Parallel()
	g, _ := startSimulated(t)
	batch := newBatch(linearQuery, `{ organization { service(id: "personal-mcp") { name } } }`)
	first := g.Send(t, batch)
	assertEqual(t, "the second response", string(g.Send(t, batch).Body), string(first.Body))
	assertEqual(t, "executions", g.ReadMetric(t, "switchboard_executions_total"), 1)
	batch.Credentials = watcher
	assertNotContains(t, "another caller's batch", string(g.Send(t, batch).Body), simulator.Marker(supportTeam.Reason))
}

func TestBatchAcceptsPersistedQueries(t *testing.T) {
	t.Parallel()
	g, _ := startSimulated(t)
	hash := gatewaytest.Object{"persistedQuery": gatewaytest.Object{"version": 1, "sha256Hash": fmt.Sprintf("%x", sha256.Sum256([]byte(linearQuery)))}}
	newHashRequest := newBatch(linearQuery, "")
	newHashRequest.Batch[1].Extensions = hash
	assertEqual(t, "codes before", getBatchCodes(g.Send(t, newHashRequest)), []string{"", "PERSISTED_QUERY_NOT_FOUND"})
	g.Send(t, gatewaytest.Request{Credentials: supportTeam, Batch: []gatewaytest.Request{{Query: linearQuery, Extensions: hash}}})
	assertEqual(t, "codes after", getBatchCodes(g.Send(t, newHashRequest)), []string{"", ""})
}

func TestBatchSharesOneRequestsLimits(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t, "--max-batch=3", "--max-plugin-settings=25", "--max-aliases=2")
	settings := func(slug string) string {
		return `{ organization { pluginSettings(slugs: ["` + slug + `"]) { slug } } }`
	}
	rejected := slices.Repeat([]string{"TOO_COSTLY"}, 3)

	tooLong := g.Send(t, newBatch(slices.Repeat([]string{linearQuery}, 4)...))
	assertEqual(t, "status", tooLong.Status, http.StatusBadRequest)
	assertContains(t, string(tooLong.Body), "TOO_COSTLY", "max-batch")
	assertEqual(t, "aliases", getBatchCodes(g.Send(t, newBatch(slices.Repeat([]string{`{ a: organization { id } }`}, 3)...))), rejected)
	assertNewCalls(t, providers, nil)

	assertEqual(t, "30 settings", getBatchCodes(g.Send(t, newBatch(settings("plugin-0"), settings("plugin-1"), settings("plugin-2")))), rejected)
	assertEqual(t, "20 settings", getBatchCodes(g.Send(t, newBatch(settings("plugin-0"), settings("plugin-1"), settings("plugin-0")))), []string{"", "", ""})
}

func TestMalformedBatches(t *testing.T) {
	t.Parallel()
	g, _ := startSimulated(t)
	const operation = `{"query":"{ __typename }"}`
	for body, expected := range map[string]string{
		"\uFEFF\r\n [ " + operation + " ]\n": `200 [{"data":{"__typename":"Query"}}]`,
		"[]":                                 "400 no operation",
		"[" + operation + ",":                "400 not valid JSON",
		"[" + operation + "] 1":              "400 trailing data after",
		"[[" + operation + "]]":              "200 must be one JSON object",
		`[{"query":"` + "\xff" + `"}]`:       "400 not UTF-8",
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, g.URL+"/graphql", strings.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
		response, err := g.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		status, text, _ := strings.Cut(expected, " ")
		assertContains(t, response.String(), "HTTP "+status, text)
	}

	// A stream accepts one operation only, even if the same bytes were just served over HTTP.
	batch := newBatch(linearQuery)
	g.Send(t, batch)
	batch.Header = http.Header{"Accept": {"text/event-stream"}}
	assertEqual(t, "status with SSE", g.Send(t, batch).Status, http.StatusBadRequest)
	s := openSocket(t, g, nil)
	events := s.initialise(t, newInitPayload(supportTeam))
	s.send(t, "subscribe", "1", batch.Batch)
	if f := gatewaytest.WaitForValue(t, "the rejection", events.frames); f.kind == "next" {
		t.Errorf("a WebSocket executed a batch with %s", f.Body)
	}
}
