package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

const unlistedQuery = `{ organization { slug } }`

// assertOnEveryTransport checks the first error's code or, if code is empty, the response to linearQuery.
func assertOnEveryTransport(t *testing.T, g *gatewaytest.Gateway, as gatewaytest.Credentials, r gatewaytest.Request, code string) {
	t.Helper()
	r.Credentials, r.Get = as, false
	get, inParts := r, r
	get.Get, inParts.Header = true, http.Header{"Accept": {gatewaytest.AcceptDefer}}
	first := func(subscribe subscriber) *gatewaytest.Response {
		events := subscribe(t, g, r)
		defer events.disconnect()
		return new(gatewaytest.WaitForValue(t, "a response", events.frames).Response)
	}
	for transport, response := range map[string]*gatewaytest.Response{
		"POST": g.Send(t, r), "GET": g.Send(t, get), "multipart": g.Send(t, inParts), "SSE": first(subscribeOverSSE), "WebSocket": first(subscribeOverWebSocket),
		"batch": g.Send(t, gatewaytest.Request{Credentials: as, Batch: []gatewaytest.Request{r}}).Batch[0],
	} {
		if got := append(response.Codes(), "")[0]; got != code || (code == "") != (len(response.Data) > 0) {
			t.Errorf("%+v by %s: got %s, expected the code %q", r, transport, response, code)
		} else if code == "" {
			assertEqual(t, transport, parseJSON(t, response.Data), parseJSON(t, []byte(linearHealthy)))
		}
	}
}

var buildLinearRequests = []gatewaytest.Request{
	{DocumentID: "linear"}, {RelayID: "linear"}, newHashRequest(linearQuery), withHash(linearQuery), {Query: "# printed anew\n" + linearQuery},
}

func TestStoredDocumentsBesideOthers(t *testing.T) {
	t.Parallel()
	files := newConfigDirectory(t)
	apollo := files.writeFile("apollo.json", `{"format": "apollo-persisted-query-manifest", "version": 1, "operations": [
		{"id": "custom", "name": "S", "type": "query", "body": "query S($id: ID!) { organization { service(id: $id) { status } } }"}]}`)
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, "--documents="+files.writeManifest("relay.json", "linear", linearQuery), "--documents="+apollo)
	for _, r := range append(buildLinearRequests, gatewaytest.Request{
		Variables: gatewaytest.Object{"id": "linear"}, Extensions: gatewaytest.Object{"persistedQuery": gatewaytest.Object{"version": 1, "sha256Hash": "custom"}},
	}) {
		assertOnEveryTransport(t, g, watcher, r, "")
	}
	g.Query(t, watcher, unlistedQuery).RequireOK(t)
	assertOnEveryTransport(t, g, watcher, gatewaytest.Request{DocumentID: "unknown"}, "PERSISTED_QUERY_NOT_FOUND")

	files.writeManifest("relay.json", "linear", unlistedQuery)
	sendSIGHUP(t, g, "documents")
	assertResponse(t, g.Send(t, gatewaytest.Request{Credentials: watcher, DocumentID: "linear"}), `{"organization": {"slug": "example-works"}}`)
}

func TestDocumentAllowlistCannotBeBypassed(t *testing.T) {
	t.Parallel()
	files, providers, redis := newConfigDirectory(t), startSmallSimulator(t), redistest.Start(t).URL()
	manifest := files.writeManifest("manifest.json", "linear", linearQuery)
	file := files.writeClients(false, "free", "bound, documents: manifest.json")
	open := gatewaytest.StartReplicas(t, 1, providers.URL, redis, file)[0]
	closed := gatewaytest.StartReplicas(t, 1, providers.URL, redis, file, "--documents="+manifest, "--only-documents")[0]

	for _, r := range []gatewaytest.Request{
		{Query: unlistedQuery}, withHash(unlistedQuery), newHashRequest(unlistedQuery), {Query: unlistedQuery, Extensions: newHashRequest(linearQuery).Extensions}, {DocumentID: "linear", Query: unlistedQuery},
		{Query: "query A " + linearQuery + " query B " + unlistedQuery, OperationName: "B"}, {Query: `{ __schema { types { name } } }`}, {DocumentID: "unknown"},
	} {
		// Another client of the same account first puts the request in every cache, including the persisted queries in
		// Redis.
		r.Credentials = files.getCredentials("free")
		open.Send(t, r)
		open.Send(t, gatewaytest.Request{Credentials: r.Credentials, Batch: []gatewaytest.Request{r}})
		assertOnEveryTransport(t, open, files.getCredentials("bound"), r, "OPERATION_NOT_ALLOWED")
		assertOnEveryTransport(t, closed, files.getCredentials("free"), r, "OPERATION_NOT_ALLOWED")
	}
	for _, r := range buildLinearRequests {
		assertOnEveryTransport(t, open, files.getCredentials("bound"), r, "")
		assertOnEveryTransport(t, closed, files.getCredentials("free"), r, "")
	}
	assertOnEveryTransport(t, open, files.getCredentials("free"), gatewaytest.Request{DocumentID: "linear"}, "PERSISTED_QUERY_NOT_FOUND")
	assertOnEveryTransport(t, open, files.getCredentials("unlisted"), gatewaytest.Request{DocumentID: "linear"}, "UNAUTHENTICATED")
	assertOnEveryTransport(t, closed, files.getCredentials("unlisted"), gatewaytest.Request{Query: `{ __typename }`}, "UNAUTHENTICATED")

	rejected := gatewaytest.Request{Credentials: files.getCredentials("bound"), Query: unlistedQuery, Header: http.Header{"Accept": {"application/graphql-response+json"}}}
	assertEqual(t, "status", open.Send(t, rejected).Status, http.StatusBadRequest)
}

func TestStreamEndsWhenItsDocumentIsRemoved(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		files := newConfigDirectory(t)
		files.writeManifest("own.json", "updates", updatesQuery)
		g := gatewaytest.Start(t, startSmallSimulator(t).URL, files.writeClients(false, "plain", "bound, documents: own.json"),
			"--only-documents", "--documents="+files.writeManifest("all.json", "updates", updatesQuery))
		plain := subscribe(t, g, gatewaytest.Request{Credentials: files.getCredentials("plain"), DocumentID: "updates"})
		bound := subscribe(t, g, gatewaytest.Request{Credentials: files.getCredentials("bound"), DocumentID: "updates"})
		plain.readUpdate(t)
		bound.readUpdate(t)

		files.writeManifest("all.json")
		sendSIGHUP(t, g, "documents")
		plain.expectEndWithCode(t, "OPERATION_NOT_ALLOWED")
		waitForSubscriberCount(t, g, 1)
		files.writeManifest("own.json")
		sendSIGHUP(t, g, "clients")
		bound.expectEndWithCode(t, "OPERATION_NOT_ALLOWED")
	})
}

// A socket runs eight queries at a time. The ninth is queued, and must be checked against its client's limits when it
// starts.
func TestQueuedSocketQueryIsReauthorized(t *testing.T) {
	t.Parallel()
	files, providers := newConfigDirectory(t), startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, files.writeClients(false, "web"))
	hold := providers.Hold(simulator.Match{})
	defer hold.Release()
	conn := openSocket(t, g, nil)
	events := conn.initialise(t, newInitPayload(files.getCredentials("web")))
	const queries = 9
	for id := range queries {
		conn.send(t, "subscribe", fmt.Sprint(id), gatewaytest.Request{Query: unlistedQuery})
	}
	conn.send(t, "ping", "", nil)
	events.expect(t, "pong")

	files.writeManifest("own.json", "linear", linearQuery)
	files.writeClients(false, "web, documents: own.json")
	sendSIGHUP(t, g, "clients")
	hold.Release()
	var codes []string
	for ended := 0; ended < queries; {
		message := gatewaytest.WaitForValue(t, "the queries' ends", events.frames)
		if codes = append(codes, message.Codes()...); message.kind != "next" {
			ended++
		}
	}
	assertEqual(t, "codes", slices.Compact(codes), []string{"OPERATION_NOT_ALLOWED"})
}

func TestInvalidManifestFailsStartup(t *testing.T) {
	t.Parallel()
	manifest := newConfigDirectory(t).writeManifest("manifest.json", "a1", "query Outdated { organization { nam } }")
	for flag, expectedMessage := range map[string]string{"--documents=" + manifest: manifest + ":1: the operation Outdated", "--only-documents": "needs --documents"} {
		got := gatewaytest.Run(t, nil, flag)
		assertEqual(t, "exit status", got.ExitCode, 1)
		assertContains(t, got.Stderr, expectedMessage)
	}
}

func TestRateCountsEveryOperation(t *testing.T) {
	t.Parallel()
	files := newConfigDirectory(t)
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, "--cache-ttl=1h", files.writeClients(false, "free", "slow, rate: 0.001", "batcher, rate: 2"))
	g.Query(t, files.getCredentials("free"), linearQuery).RequireOK(t)
	g.Query(t, files.getCredentials("slow"), linearQuery).RequireOK(t)
	assertEqual(t, "executions", g.ReadMetric(t, "switchboard_executions_total"), 1)

	request := gatewaytest.Request{Credentials: files.getCredentials("slow"), Query: linearQuery}
	get, events := request, request
	get.Get, events.Header = true, http.Header{"Accept": {"text/event-stream"}}
	for _, r := range []gatewaytest.Request{request, get, events} {
		got := g.Send(t, r)
		if got.Status != http.StatusTooManyRequests || got.Codes()[0] != "TOO_MANY_REQUESTS" ||
			got.Errors[0].Extensions.RetryAfter < 900 || got.Header.Get("Retry-After") != fmt.Sprint(got.Errors[0].Extensions.RetryAfter) {
			t.Errorf("got %s and %v", got, got.Header)
		}
	}
	subscribeOverWebSocket(t, g, request).expectEndWithCode(t, "TOO_MANY_REQUESTS")
	g.Query(t, files.getCredentials("free"), linearQuery).RequireOK(t)

	batch := gatewaytest.Request{Credentials: files.getCredentials("batcher"), Batch: []gatewaytest.Request{request, request, request}}
	assertEqual(t, "a batch past the burst", getBatchCodes(g.Send(t, batch)), slices.Repeat([]string{"TOO_MANY_REQUESTS"}, 3))
	batch.Batch = batch.Batch[:2]
	assertEqual(t, "a batch within it", getBatchCodes(g.Send(t, batch)), []string{"", ""})
}
