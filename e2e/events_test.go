package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"switchboard/graph"
	"switchboard/history"
	"switchboard/internal/testutil/databasetest"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/oidctest"
	"switchboard/server/clients"
)

// eventsFixture is a gateway whose accounts all have the same provider key. The test writes their events, as another replica would.
type eventsFixture struct {
	*gatewaytest.Gateway
	options     gatewaytest.Options
	clientsFile string
	store       *history.Store
	issuer      *oidctest.Issuer
	callers     map[string]gatewaytest.Credentials // by client name
}

// newEventsFixture does not start the gateway. The accounts first and second have history, and plain has none.
func newEventsFixture(t *testing.T, databaseURL string) *eventsFixture {
	t.Helper()
	f := &eventsFixture{issuer: oidctest.Start(), callers: map[string]gatewaytest.Credentials{}}
	t.Cleanup(f.issuer.Close)
	text := `version: 1
passthrough: true
accounts:
  first: {reason: {env: HELD_REASON}, history: true}
  second: {reason: {env: HELD_REASON}, history: true}
  plain: {reason: {env: HELD_REASON}}
clients:
`
	for _, name := range []string{"first", "first/other", "second", "plain"} {
		key, hash := clients.NewKey()
		f.callers[name] = newBearerCredentials(key)
		text += fmt.Sprintf("  - {name: %s, account: %s, key_hash: %q}\n", name, strings.TrimSuffix(name, "/other"), hash)
	}
	for _, name := range []string{"first", "second"} {
		text += fmt.Sprintf("  - {name: %s-staff, account: %[1]s, oidc: {issuer: %q, audience: switchboard, claims: {groups: %[1]s}}}\n", name, f.issuer.URL)
	}
	f.clientsFile = writeClientsFile(t, text)
	f.options = gatewaytest.Options{
		Providers: startSmallSimulator(t).URL, Flags: []string{"--clients=" + f.clientsFile, "--history-days=0"},
		Env: []string{"HELD_REASON=" + serverManagedAccount.Reason, "GATEWAY_DATABASE_URL=" + databaseURL},
	}
	var err error
	if f.store, err = history.New(databaseURL, history.Options{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.store.Close)
	return f
}

func startEventsFixture(t *testing.T, databaseURL string) *eventsFixture {
	t.Helper()
	f := newEventsFixture(t, databaseURL)
	f.Gateway = gatewaytest.StartWith(t, f.options)
	return f
}

func (f *eventsFixture) record(t *testing.T, account string, events ...history.Event) {
	t.Helper()
	f.commit(t, account, history.Change{Events: events})
}

// commit writes to a source to which the gateway's own recorder adds no subject or event while the provider is up.
func (f *eventsFixture) commit(t *testing.T, account string, change history.Change) {
	t.Helper()
	source := &history.Source{Account: account, Provider: graph.ProviderReason}
	gatewaytest.WaitUntil(t, "a commit", func() bool { // A pooled connection fails once after a restart of the server.
		return f.store.ReadSource(t.Context(), source) == nil && f.store.Commit(t.Context(), source, change) == nil
	})
}

// newNumberedEvents returns the events named first to last. The even ones are CONNECTION_BROKEN.
func newNumberedEvents(first, last int) (events []history.Event) {
	for number := first; number <= last; number++ {
		kind := []graph.EventKind{graph.EventKindConnectionBroken, graph.EventKindConnectionRecovered}[number%2]
		events = append(events, history.Event{Kind: kind, ObservedAt: time.Now(), SubjectName: strconv.Itoa(number)})
	}
	return events
}

func (f *eventsFixture) readNewestID(t *testing.T) string {
	t.Helper()
	response := f.Query(t, f.callers["first"], `{ events(first: 1) { pageInfo { endCursor } } }`).RequireOK(t)
	return gatewaytest.Decode[struct {
		Events struct{ PageInfo struct{ EndCursor string } }
	}](t, response).Events.PageInfo.EndCursor
}

func (f *eventsFixture) newSubscription(arguments string) gatewaytest.Request {
	return gatewaytest.Request{Credentials: f.callers["first"], Query: `subscription { events(` + arguments + `) { subjectName } }`}
}

func (s stream) expectNumberedEvents(t *testing.T, first, last, step int) {
	t.Helper()
	for number := first; number <= last; number += step {
		if body := s.expect(t, "next").Body; strings.TrimSpace(string(body)) != fmt.Sprintf(`{"data":{"events":{"subjectName":"%d"}}}`, number) {
			t.Fatalf("expected event %d, got %s", number, body)
		}
	}
}

func TestEventsQuery(t *testing.T) {
	t.Parallel()
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		f := startEventsFixture(t, database.URL)
		observedAt := time.Date(2026, 1, 3, 12, 0, 0, 0, time.UTC)
		f.record(t, "first", history.Event{
			Kind: graph.EventKindConnectionBroken, ObservedAt: observedAt, PreviousObservedAt: observedAt.Add(-time.Minute),
			SubjectKey: "reason:linear:c", SubjectName: "Linear", ServiceID: "linear",
			Changes:         []history.FieldChange{{Field: "statusReason", After: []byte(`"expired"`)}},
			AffectedReasons: []history.AffectedReason{{ReasonID: "r", Name: "Triage", Own: true}},
		})
		oldestID := f.readNewestID(t)

		// Each response is current, and is its own account's, although the requests and provider keys are the same.
		const query = `{ events(first: 1) { totalCount nodes { subjectName } } }`
		for number := 1; number <= 2; number++ {
			f.record(t, "first", newNumberedEvents(number, number)...)
			assertResponse(t, f.Query(t, f.callers["first"], query), fmt.Sprintf(`{"events":{"totalCount":%d,"nodes":[{"subjectName":"%d"}]}}`, number+1, number))
			assertResponse(t, f.Query(t, f.callers["second"], query), `{"events":{"totalCount":0,"nodes":[]}}`)
		}
		for _, caller := range []gatewaytest.Credentials{f.callers["plain"], serverManagedAccount} {
			assertResponse(t, f.Query(t, caller, query), `{"events":null}`, "HISTORY_DISABLED at events")
			assertNotContains(t, "statusSince", string(f.Query(t, caller, `{ connections { nodes { statusSince } } }`).RequireOK(t).Data), `Z"`)
		}
		assertResponse(t, f.Query(t, newBearerCredentials("swb_key_unknown"), query), `{"events":null}`, "UNAUTHENTICATED at events")

		assertResponse(t, f.Query(t, f.callers["first"], `{ events(filter: {
			kinds: CONNECTION_BROKEN, providers: REASON, since: "2026-01-03", until: " 2026-01-03 04:00:01-08:00", subjectKeys: "reason:linear:c", serviceIds: "linear", reasonIds: "r"
		}) { edges { cursor node {
			id kind provider observedAt previousObservedAt subjectKey subjectName serviceId changes { field before after } affectedReasons { reasonId name own }
		} } } }`), fmt.Sprintf(`{"events":{"edges":[{"cursor":%q,"node":{
			"id":%[1]q,"kind":"CONNECTION_BROKEN","provider":"REASON","observedAt":"2026-01-03T12:00:00Z","previousObservedAt":"2026-01-03T11:59:00Z",
			"subjectKey":"reason:linear:c","subjectName":"Linear","serviceId":"linear","changes":[{"field":"statusReason","before":null,"after":"expired"}],
			"affectedReasons":[{"reasonId":"r","name":"Triage","own":true}]}}]}}`, oldestID))

		nextPage := fmt.Sprintf(`{ events(first: 1, orderBy: OLDEST_FIRST, after: %q) { nodes { subjectName affectedReasons { name } } pageInfo { hasNextPage hasPreviousPage } } }`, oldestID)
		assertResponse(t, f.Query(t, f.callers["first"], nextPage),
			`{"events":{"nodes":[{"subjectName":"1","affectedReasons":null}],"pageInfo":{"hasNextPage":true,"hasPreviousPage":true}}}`)
		assertResponse(t, f.Query(t, f.callers["second"], nextPage), `{"events":null}`, "CURSOR_EXPIRED at events")
		assertResponse(t, f.Query(t, f.callers["first"], `{ none: events(filter: {kinds: []}) { totalCount } a: events(after: "x") { totalCount } b: events(first: 1001) { totalCount } }`),
			`{"none":{"totalCount":0},"a":null,"b":null}`, "BAD_USER_INPUT at a", "BAD_USER_INPUT at b")
		assertEqual(t, "codes", f.Query(t, f.callers["first"], `{ events(filter: {since: "2026-01-03T12:00:00"}) { totalCount } }`).Codes(), []string{"BAD_USER_INPUT"})
		var aliases string
		for i := range 11 {
			aliases += fmt.Sprintf(`a%d: events(first: %d) { nodes { id } } `, i, 1000-i)
		}
		assertEqual(t, "codes", f.Query(t, f.callers["first"], "{"+aliases+"}").Codes(), []string{"TOO_COSTLY"})

		if err := f.store.Prune(t.Context(), time.Now().Add(time.Hour)); err != nil {
			t.Fatal(err)
		}
		assertResponse(t, f.Query(t, f.callers["first"], nextPage), `{"events":null}`, "CURSOR_EXPIRED at events")
		subscribeOverSSE(t, f.Gateway, f.newSubscription(fmt.Sprintf("after: %q", oldestID))).expectEndWithCode(t, "CURSOR_EXPIRED")
	})
}

func TestEventsSubscription(t *testing.T) {
	t.Parallel()
	databasetest.ForEach(t, func(t *testing.T, database databasetest.Database) {
		f := startEventsFixture(t, database.URL)
		f.record(t, "first", newNumberedEvents(0, 0)...)
		after := fmt.Sprintf("after: %q", f.readNewestID(t))
		f.record(t, "first", newNumberedEvents(1, 230)...) // more than two batches
		f.record(t, "second", newNumberedEvents(1000, 1001)...)

		streams := []stream{
			subscribeOverWebSocket(t, f.Gateway, f.newSubscription(after)),
			subscribeOverSSE(t, f.Gateway, f.newSubscription(after)),
			subscribeOverMultipart(t, f.Gateway, f.newSubscription(after)),
		}
		filtered := subscribeOverSSE(t, f.Gateway, f.newSubscription(after+", filter: {kinds: CONNECTION_BROKEN}"))
		for _, s := range streams {
			s.expectNumberedEvents(t, 1, 230, 1)
		}
		streams = append(streams, subscribeOverSSE(t, f.Gateway, f.newSubscription("after: null")))
		live := subscribeOverSSE(t, f.Gateway, gatewaytest.Request{Credentials: f.callers["first"], Query: `subscription { live { events { totalCount } } }`})
		assertContains(t, string(live.expect(t, "next").Body), `"totalCount":231`)
		waitUntilMetricEquals(t, f.Gateway, 6, "switchboard_subscribers")

		if database.Server != nil {
			database.Server.Stop()
			assertContains(t, string(live.expect(t, "next").Body), "HISTORY_UNAVAILABLE")
			if err := database.Server.Start(); err != nil {
				t.Fatal(err)
			}
			assertContains(t, string(live.expect(t, "next").Body), `"totalCount":231`)
		}
		f.record(t, "first", newNumberedEvents(231, 240)...)
		for _, s := range streams {
			s.expectNumberedEvents(t, 231, 240, 1)
		}
		filtered.expectNumberedEvents(t, 2, 240, 2)
		assertContains(t, string(live.expect(t, "next").Body), `"totalCount":241`)

		// A reload that moves the client to another account ends its streams, and sends none of that account's events.
		replaceInFile(t, f.clientsFile, "name: first, account: first", "name: first, account: second")
		if err := f.Signal(syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		assertContains(t, string(streams[0].expect(t, "error").Body), "CURSOR_EXPIRED")
	})
}

func TestEventsSubscriptionWithoutAfterOmitsEarlierEvents(t *testing.T) {
	t.Parallel()
	f := startEventsFixture(t, databasetest.NewSQLite(t).URL)
	f.readNewestID(t)
	f.record(t, "first", newNumberedEvents(0, 0)...) // The gateway has not polled since.
	s := subscribeOverSSE(t, f.Gateway, f.newSubscription("after: null"))
	gatewaytest.WaitUntil(t, "an event", func() bool { // No message says that the stream has started.
		f.record(t, "first", newNumberedEvents(1, 1)...)
		return len(s.frames) > 0
	})
	s.expectNumberedEvents(t, 1, 1, 1)
}

func replaceInFile(t *testing.T, path, old, replacement string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path+".new", []byte(strings.ReplaceAll(string(text), old, replacement)), 0o600)
	}
	if err := errors.Join(err, os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
}

func TestStatusSinceIsServedOnlyForTheRecordedStatus(t *testing.T) {
	t.Parallel()
	f := startEventsFixture(t, databasetest.NewSQLite(t).URL)
	const query = `{ connections(first: 2, filter: {statuses: CONNECTED}) { nodes { key statusSince } } }`
	nodes := gatewaytest.Decode[struct {
		Connections struct{ Nodes []struct{ Key string } }
	}](t, f.Query(t, f.callers["first"], query).RequireOK(t)).Connections.Nodes
	since := time.Date(2026, 1, 3, 12, 0, 0, 0, time.UTC)
	f.commit(t, "first", history.Change{Subjects: map[string]history.Subject{
		nodes[0].Key: {State: []byte(`{}`), StatusSince: since, Status: graph.ConnectionStatusConnected},
		nodes[1].Key: {State: []byte(`{}`), StatusSince: since, Status: graph.ConnectionStatusNeedsAttention},
	}})
	for client, expected := range map[string]string{"first": `"2026-01-03T12:00:00Z"`, "second": "null"} {
		assertResponse(t, f.Query(t, f.callers[client], query),
			fmt.Sprintf(`{"connections":{"nodes":[{"key":%q,"statusSince":%s},{"key":%q,"statusSince":null}]}}`, nodes[0].Key, expected, nodes[1].Key))
	}
}

func TestHistoryManualsOperationsRun(t *testing.T) {
	t.Parallel()
	f := startEventsFixture(t, databasetest.NewSQLite(t).URL)
	f.record(t, "first", newNumberedEvents(0, 0)...)
	after := f.readNewestID(t)
	f.record(t, "first", history.Event{
		Kind: graph.EventKindConnectionBroken, ObservedAt: time.Now(), SubjectName: "Linear", AffectedReasons: []history.AffectedReason{{ReasonID: "r", Name: "Triage"}},
	})
	for _, operation := range findInManual(t, "history.md", "(?s)```graphql\r?\n(.*?)```") {
		request := gatewaytest.Request{Query: operation, Credentials: f.callers["first"], Variables: gatewaytest.Object{"after": after, "since": "2026-01-02"}}
		if strings.HasPrefix(operation, "subscription") {
			assertContains(t, string(subscribeOverSSE(t, f.Gateway, request).expect(t, "next").Body), `"Linear"`)
		} else if response := f.Send(t, request).RequireOK(t); strings.HasPrefix(operation, "query Weekend") {
			assertContains(t, string(response.Data), `"Linear"`, `"Triage"`)
		}
	}
}

func TestViewer(t *testing.T) {
	t.Parallel()
	f := startEventsFixture(t, databasetest.NewSQLite(t).URL)
	signToken := func(groups ...string) gatewaytest.Credentials {
		return newBearerCredentials(f.issuer.SignToken(oidctest.Claims{"groups": groups}))
	}
	for _, test := range []struct {
		caller   gatewaytest.Credentials
		expected string
	}{
		{f.callers["first"], `"client":"first","account":"first","accounts":["first"],"hasHistory":true`},
		{f.callers["first/other"], `"client":"first/other","account":"first","accounts":["first"],"hasHistory":true`},
		{signToken("first"), `"client":"first-staff","account":"first","accounts":["first"],"hasHistory":true`},
		{signToken("second", "first"), `"client":"first-staff","account":"first","accounts":["first","second"],"hasHistory":true`},
		{f.callers["plain"], `"client":"plain","account":"plain","accounts":["plain"],"hasHistory":false`},
		{serverManagedAccount, `"client":null,"account":null,"accounts":[],"hasHistory":false`},
	} {
		assertResponse(t, f.Query(t, test.caller, `{ viewer { client account accounts hasHistory } }`), `{"viewer":{`+test.expected+`}}`)
	}
}

func TestDatabaseThatIsDownFailsOnlyHistory(t *testing.T) {
	t.Parallel()
	database := databasetest.StartPostgres(t)
	database.Server.Stop()
	f := startEventsFixture(t, database.URL)
	const query = `{ connections(first: 1) { nodes { provider statusSince } } events { totalCount } }`
	assertResponse(t, f.Query(t, f.callers["first"], query), `{"connections":{"nodes":[{"provider":"REASON","statusSince":null}]},"events":null}`,
		"HISTORY_UNAVAILABLE at connections.nodes.0.statusSince", "HISTORY_UNAVAILABLE at events")
	subscribeOverSSE(t, f.Gateway, f.newSubscription("after: null")).expectEndWithCode(t, "HISTORY_UNAVAILABLE")
	gatewaytest.WaitUntil(t, "the log line", func() bool { return strings.Contains(f.Logs(), "the history database is failing") })
	waitUntilMetricEquals(t, f.Gateway, 0, "switchboard_history_up")

	if err := database.Server.Start(); err != nil {
		t.Fatal(err)
	}
	waitUntilMetricEquals(t, f.Gateway, 1, "switchboard_history_up")
	f.Query(t, f.callers["first"], query).RequireOK(t)
	assertNotContains(t, "the log", f.Logs(), databasetest.Password)
}

func TestDatabaseIsOpenedOnlyForHistory(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "history.db")
	f := newEventsFixture(t, "sqlite:"+path)
	replaceInFile(t, f.clientsFile, "history: true", "history: false")
	f.Gateway = gatewaytest.StartWith(t, f.options)
	assertOnlyError(t, f.Query(t, f.callers["first"], `{ events { totalCount } }`), "HISTORY_DISABLED")
	if _, err := os.Stat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("Stat: %v, expected no database", err)
	}
	replaceInFile(t, f.clientsFile, "history: false", "history: true")
	waitUntilMetricEquals(t, f.Gateway, 1, "switchboard_history_up")
	f.Query(t, f.callers["first"], `{ events { totalCount } }`).RequireOK(t)
}

func TestUnusableDatabaseStopsTheStart(t *testing.T) {
	t.Parallel()
	f := newEventsFixture(t, history.MemoryURL)
	for flag, expected := range map[string]string{
		"--database-url=sqlite:" + f.clientsFile:                                    f.clientsFile + " cannot be used: the file is not a Switchboard history database",
		"--database-url=mysql://a:hunter2@127.0.0.1":                                "--database-url: expected sqlite:PATH or postgres://",
		"--redis-url=redis://" + strings.TrimPrefix(f.options.Providers, "http://"): "with --redis-url, an account with history needs --database-url",
	} {
		result := gatewaytest.Run(t, f.options.Env[:1], "serve", "--listen=127.0.0.1:0", "--clients="+f.clientsFile, flag)
		assertEqual(t, "exit code", result.ExitCode, 1)
		assertContains(t, result.Stderr, expected)
		assertNotContains(t, "standard error", result.Stderr, "hunter2")
	}
}
