package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

// The engine's tests check the parts' contents, and e2e/web that real clients merge them.

const deferredSettingsQuery = `{
  organization { name ... @defer(label: "settings") { pluginSettings(slugs: ["linear"]) { slug } } }
}`

var (
	deferredSettings = gatewaytest.Request{Credentials: supportTeam, Query: deferredSettingsQuery}
	settingsCalls    = simulator.Match{Resource: simulator.Settings}
)

func openParts(t *testing.T, g *gatewaytest.Gateway, r gatewaytest.Request, accept string) *gatewaytest.MultipartStream {
	t.Helper()
	parts, err := g.OpenMultipart(t.Context(), r, accept)
	if err != nil {
		t.Fatal(err)
	}
	return parts
}

func readNextPart(t *testing.T, parts *gatewaytest.MultipartStream) string {
	t.Helper()
	part, err := parts.Next()
	if err != nil || !json.Valid(part) {
		t.Fatalf("expected a part of JSON, got %q and %v", part, err)
	}
	return string(part)
}

// readLastPart reads a part, and checks that the response then ends cleanly.
func readLastPart(t *testing.T, parts *gatewaytest.MultipartStream) string {
	t.Helper()
	part := readNextPart(t, parts)
	assertContains(t, part, `"hasNext":false`)
	if more, err := parts.Next(); err != io.EOF { //nolint:errorlint // A wrapped io.EOF means that the response was truncated.
		t.Errorf("after the last part came %q and %v", more, err)
	}
	return part
}

// assertSettingsDeferred checks that the first part arrives while the settings are blocked. A first part that waited for
// them would arrive at --timeout, with errors.
func assertSettingsDeferred(t *testing.T, g *gatewaytest.Gateway, providers *gatewaytest.Providers, r gatewaytest.Request, accept string) (http.Header, string) {
	t.Helper()
	hold := providers.Hold(settingsCalls)
	parts := openParts(t, g, r, accept)
	first := readNextPart(t, parts)
	assertContains(t, first, `"hasNext":true`, `"data":{"organization":{"name":"Example Works"}}`)
	gatewaytest.WaitForValue(t, "the calls for settings", hold.Arrived())
	hold.Release()
	last := readLastPart(t, parts)
	assertEqual(t, "settings", strings.Count(last, `"slug":"linear"`), simulator.DefaultConfig().Reasons)
	return parts.Header, first
}

func TestDeferredFieldsUseTheRequestedFormat(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t)
	const urql = "application/graphql-response+json, application/graphql+json, application/json, text/event-stream, multipart/mixed"
	for name, c := range map[string]struct{ accept, spec, encoding string }{
		"by-path":    {gatewaytest.AcceptDefer, "deferSpec=20220824", "identity"},
		"by-id":      {gatewaytest.AcceptIncremental, "incrementalSpec=v0.2", "gzip"},
		"bare":       {urql, "deferSpec=20220824", "gzip"},
		"alone":      {`Multipart/Mixed; DeferSpec="20220824"`, "deferSpec=20220824", "identity"},
		"preference": {"multipart/mixed;incrementalSpec=v9, multipart/mixed;deferSpec=20220824;q=0.5, multipart/mixed;incrementalSpec=v0.2", "incrementalSpec=v0.2", "identity"},
	} {
		r := deferredSettings
		r.Credentials, r.Get, r.Header = gatewaytest.NewCaller(name), name == "bare", http.Header{"Accept-Encoding": {c.encoding}}
		header, first := assertSettingsDeferred(t, g, providers, r, c.accept)
		assertEqual(t, name, []any{header.Get("Content-Type"), header.Get("Cache-Control"), header.Get("Content-Encoding") == "gzip", strings.Contains(first, `"pending"`)},
			[]any{`multipart/mixed;boundary="graphql";` + c.spec, "private, no-store", c.encoding == "gzip", strings.HasPrefix(c.spec, "incremental")})
	}

	// With all data in memory the response is not multipart, and its repetition hits the response cache.
	warm := gatewaytest.Request{Credentials: gatewaytest.NewCaller("by-id"), Query: deferredSettingsQuery, Header: http.Header{"Accept": {gatewaytest.AcceptIncremental}}}
	for range 2 {
		assertEqual(t, "settings", g.Send(t, warm).RequireOK(t).CountSettings(), simulator.DefaultConfig().Reasons)
	}
	gatewaytest.WaitUntil(t, "a response cache hit", func() bool {
		return g.ReadMetric(t, "switchboard_requests_total", "outcome", "cached") == 1
	})
}

func TestDeferIsIgnoredWithoutMultipartSupport(t *testing.T) {
	t.Parallel()
	g, _ := startSimulated(t)
	for name, accept := range map[string]string{
		"json": "application/json", "any": "*/*", "unknown": "multipart/mixed;deferSpec=2099, application/json",
		"rejected": "multipart/mixed;q=0, application/json", "subscriptions": gatewaytest.AcceptSubscription,
	} {
		r := gatewaytest.Request{Credentials: gatewaytest.NewCaller(name), Query: deferredSettingsQuery, Header: http.Header{"Accept": {accept}}}
		assertEqual(t, "settings for "+accept, g.Send(t, r).RequireOK(t).CountSettings(), simulator.DefaultConfig().Reasons)
	}
	for name, subscribe := range map[string]subscriber{"socket": subscribeOverWebSocket, "sse": subscribeOverSSE} {
		events := subscribe(t, g, gatewaytest.Request{Credentials: gatewaytest.NewCaller(name), Query: deferredSettingsQuery})
		complete := events.expect(t, "next")
		assertEqual(t, "settings over "+name, complete.CountSettings(), simulator.DefaultConfig().Reasons)
		events.expect(t, "complete")
	}
}

func TestDeferredFieldsAreInlined(t *testing.T) {
	t.Parallel()
	const deferred = `{
	  organization {
	    id
	    ... @defer(label: "services") { services { nodes { id ... @defer { connections { name } } } } }
	    ...Reasons @defer
	  }
	  ... @defer { turnZero { connections { id } } }
	}
	fragment Reasons on Organization { reasons { ... @defer { pluginSettings(slug: "linear") { mode } } } }`
	plain := strings.NewReplacer(`@defer(label: "services")`, "", "@defer", "").Replace(deferred)
	replica, _ := startSimulated(t)
	caller := gatewaytest.NewCaller("platform")

	cold, warm := replica.Query(t, caller, deferred).RequireOK(t), replica.Query(t, caller, deferred+" ").RequireOK(t)
	expected := replica.Query(t, caller, plain).RequireOK(t)
	for _, got := range []*gatewaytest.Response{cold, warm} {
		if !bytes.Equal(got.Data, expected.Data) {
			t.Errorf("with @defer: %s\nwithout: %s", got, expected)
		}
	}
}

func TestEqualRequestsEachGetTheirParts(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t)
	self, settings := providers.Hold(simulator.Match{Resource: simulator.Self}), providers.Hold(settingsCalls)
	complete := g.SendAsync(t, deferredSettings)
	gatewaytest.WaitForValue(t, "the first call", self.Arrived())
	opened := make(chan *gatewaytest.MultipartStream)
	for range 5 {
		go func() {
			parts, err := g.OpenMultipart(t.Context(), deferredSettings, gatewaytest.AcceptDefer)
			if err != nil {
				t.Error(err)
			}
			opened <- parts
		}()
	}
	gatewaytest.WaitUntil(t, "a multipart execution", func() bool { return g.ReadMetric(t, "switchboard_executions_total") >= 2 })
	self.Release()
	var all []*gatewaytest.MultipartStream
	for range 5 {
		all = append(all, gatewaytest.WaitForValue(t, "a first part", opened))
	}
	if settings.Release(); t.Failed() {
		return
	}
	for _, parts := range all {
		assertContains(t, readNextPart(t, parts), `"name":"Example Works"`)
		assertContains(t, readLastPart(t, parts), `"slug":"linear"`)
	}
	complete().RequireOK(t)
	assertNewCalls(t, providers, callCounts{simulator.Self: 1, simulator.Reasons: 1, simulator.Settings: simulator.DefaultConfig().Reasons})
}

func TestEachPartHasItsOwnErrorsAndStaleExtension(t *testing.T) {
	t.Parallel()
	const ttl = 300 * time.Millisecond
	g, providers := startSimulated(t, "--cache-ttl="+ttl.String())
	g.Query(t, supportTeam, `{ turnZero { connections { id } } }`).RequireOK(t)
	time.Sleep(ttl)
	providers.SetFault(simulator.Match{Provider: simulator.TurnZero}, simulator.Fault{Kind: simulator.ServerError})
	hold := providers.Hold(settingsCalls)
	parts := openParts(t, g, gatewaytest.Request{Credentials: supportTeam, Query: `{
	  __typename
	  ... @defer { turnZero { connections { id } } }
	  ... @defer { organization { pluginSettings(slugs: ["no-such-plugin"]) { slug } } }
	}`}, gatewaytest.AcceptIncremental)
	assertNotContains(t, "the first part", readNextPart(t, parts), "stale", "errors")
	stale := readNextPart(t, parts)
	assertContains(t, stale, `"turnZero":{"connections":[{`, `"extensions":{"stale":true}`)
	assertNotContains(t, "the stale part", stale, "NOT_FOUND")
	hold.Release()
	assertContains(t, readLastPart(t, parts), "NOT_FOUND", `"path":["organization","pluginSettings",0]`)
}

func TestLimitsAndTimeoutEndAMultipartResponse(t *testing.T) {
	t.Parallel()
	for flag, code := range map[string]string{
		"--max-plugin-settings=5": "TOO_COSTLY", "--max-response-fields=8": "TOO_COSTLY", "--max-response-size=300B": "TOO_COSTLY", "--timeout=2s": "UPSTREAM_UNAVAILABLE",
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			g, providers := startSimulated(t, flag)
			if code != "TOO_COSTLY" {
				providers.Hold(settingsCalls)
			}
			parts := openParts(t, g, deferredSettings, gatewaytest.AcceptIncremental)
			assertNotContains(t, "the first part", readNextPart(t, parts), "errors")
			assertContains(t, readLastPart(t, parts), code, `"completed":[{"id":"0"`)
		})
	}
}

func TestLargePartsReserveAndReleaseMemory(t *testing.T) {
	t.Parallel()
	const services = 1000
	providers := gatewaytest.StartSimulator(t, simulator.Config{Services: services, ConnectionsPerService: 3, Reasons: 10})
	g := gatewaytest.Start(t, providers.URL, "--max-in-flight=16MiB", "--timeout=1m")
	hold := providers.Hold(settingsCalls)
	r := gatewaytest.Request{Credentials: supportTeam, Query: `{ organization {
	  services { nodes { id ... @defer { connections { name } } } }
	  ... @defer { pluginSettings(slugs: ["plugin-0", "plugin-1", "plugin-2", "plugin-3", "plugin-4", "plugin-5", "plugin-6"]) { slug } }
	} }`}
	getReservedBytes := func() float64 { return g.ReadMetric(t, "switchboard_in_flight_bytes", "pool", "requests") }
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	leaving, err := g.OpenMultipart(ctx, r, gatewaytest.AcceptIncremental)
	if err != nil {
		t.Fatal(err)
	}
	remaining := openParts(t, g, r, gatewaytest.AcceptIncremental)
	for _, parts := range []*gatewaytest.MultipartStream{leaving, remaining} {
		assertEqual(t, "fragments announced", strings.Count(readNextPart(t, parts), `"path":`), services+1)
		assertEqual(t, "fragments delivered", strings.Count(readNextPart(t, parts), `"connections":`), services)
	}
	gatewaytest.WaitUntil(t, "a memory reservation for the pending reads", func() bool { return getReservedBytes() > 0 })
	disconnect()
	hold.Release()
	assertEqual(t, "settings", strings.Count(readLastPart(t, remaining), `"slug":`), 70)
	gatewaytest.WaitUntil(t, "all memory reservations to be released", func() bool { return g.ReadMetric(t, "switchboard_in_flight_bytes") == 0 })
}

func TestSlowClientDoesNotBlockDeferredReads(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.Config{Services: 1000, ConnectionsPerService: 3, Reasons: 1})
	g := gatewaytest.Start(t, providers.URL, "--keepalive=10m")
	g.Query(t, supportTeam, `{ organization { reasons { id } services { totalCount } } }`).RequireOK(t)
	var fields string // a 15 MB response, which exceeds any socket buffer
	for i := range 40 {
		fields += fmt.Sprintf(" a%0120d: id", i)
	}
	hold := providers.Hold(settingsCalls)
	openParts(t, g, gatewaytest.Request{
		Credentials: supportTeam, Header: http.Header{"Accept-Encoding": {"identity"}},
		Query: `{ organization { services { nodes { connections {` + fields + `} } } ... @defer { pluginSettings(slugs: ["linear"]) { slug } } } }`,
	}, gatewaytest.AcceptDefer)
	gatewaytest.WaitForValue(t, "the call for settings, with the first part unread", hold.Arrived())
}

func TestDrainingReplicaSendsTheRemainingParts(t *testing.T) {
	t.Parallel()
	g, providers := startSimulated(t)
	hold := providers.Hold(settingsCalls)
	parts := openParts(t, g, deferredSettings, gatewaytest.AcceptDefer)
	readNextPart(t, parts)
	events := subscribeOverSSE(t, g, allUpdatesRequest)
	events.readUpdate(t)
	sendSIGTERM(t, g)
	events.expect(t, "closed")
	hold.Release()
	assertContains(t, readLastPart(t, parts), `"slug":"linear"`)
}

func TestPartsAndStreamsPassThroughNginx(t *testing.T) {
	t.Parallel()
	providers := gatewaytest.StartSimulator(t, simulator.DefaultConfig())
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag)
	routeThroughNginx(t, g)
	assertSettingsDeferred(t, g, providers, deferredSettings, gatewaytest.AcceptDefer)

	streams := []stream{subscribeOverWebSocket(t, g, allUpdatesRequest), subscribeOverSSE(t, g, allUpdatesRequest), subscribeOverMultipart(t, g, allUpdatesRequest)}
	for _, events := range streams {
		events.readUpdate(t)
	}
	breakLinear(providers)
	for _, events := range streams {
		events.expectChanges(t, linearFailureChange)
	}
	body := openSSE(t.Context(), t, g, allUpdatesRequest).Body
	stopCleanly(t, g)
	if _, err := io.Copy(io.Discard, body); err == nil {
		t.Error("the stream of a replica that shut down ended as if it were complete")
	}
}
