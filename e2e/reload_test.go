package e2e

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/internal/testutil/redistest"
	"switchboard/upstream/simulator"
)

func TestReloadEndsOnlyTheRemovedClientsStreams(t *testing.T) {
	runOnEachTransport(t, func(t *testing.T, subscribe subscriber) {
		files, providers := newConfigDirectory(t), startSmallSimulator(t)
		g := gatewaytest.Start(t, providers.URL, "--cache-ttl=1h", files.writeClients(false, "retained", "removed"))
		retained := subscribe(t, g, gatewaytest.Request{Credentials: files.getCredentials("retained"), Query: updatesQuery})
		removed := subscribe(t, g, gatewaytest.Request{Credentials: files.getCredentials("removed"), Query: updatesQuery})
		retained.readUpdate(t)
		removed.readUpdate(t)
		g.Query(t, files.getCredentials("removed"), linearQuery).RequireOK(t)
		providers.ResetCalls()

		files.writeClients(false, "retained")
		sendSIGHUP(t, g, "clients")
		removed.expectEndWithCode(t, "UNAUTHENTICATED")
		assertEqual(t, "the removed client's codes", g.Query(t, files.getCredentials("removed"), linearQuery).Codes(), []string{"UNAUTHENTICATED"})
		g.Query(t, files.getCredentials("retained"), linearQuery).RequireOK(t)
		assertEqual(t, "cached responses", g.ReadMetric(t, "switchboard_requests_total", "outcome", "cached"), 1)
		assertNewCalls(t, providers, nil)

		// The retained client's stream switches to the account's new key, and so survives the old key's revocation.
		breakLinear(providers)
		files.writeFile("reason", simulator.ReasonKey("rotated"))
		sendSIGHUP(t, g, "clients")
		providers.Revoke(serverManagedAccount.Reason)
		assertContains(t, string(retained.expect(t, "next").Body), `"previousStatus":"CONNECTED"`)
	})
}

func TestInvalidFileKeepsTheLastValidOne(t *testing.T) {
	t.Parallel()
	files := newConfigDirectory(t)
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, files.writeClients(false, "web"))
	path := files.writeFile("clients.yaml", "version: 1\naccounts:\n  main: {reason: {fi")
	sendSIGHUP(t, g, "clients")
	assertContains(t, g.Logs(), `"level":"ERROR","msg":"cannot reload`, path+":4: not valid YAML")
	assertEqual(t, "the metric", g.ReadMetric(t, "switchboard_config_ok"), 0)
	g.Query(t, files.getCredentials("web"), linearQuery).RequireOK(t)

	files.writeClients(false, "web")
	sendSIGHUP(t, g, "clients")
	assertEqual(t, "the metric", g.ReadMetric(t, "switchboard_config_ok", "config", "clients"), 1)
}

func TestInvalidFileStillEndsTheRemovedClientsStream(t *testing.T) {
	t.Parallel()
	files := newConfigDirectory(t)
	g := gatewaytest.Start(t, startSmallSimulator(t).URL, files.writeClients(false, "retained", "removed"))
	removed := subscribeOverSSE(t, g, gatewaytest.Request{Credentials: files.getCredentials("removed"), Query: updatesQuery})
	removed.readUpdate(t)

	files.writeClients(false, "retained")
	files.writeFile("reason", "")
	sendSIGHUP(t, g, "clients")
	removed.expectEndWithCode(t, "UNAUTHENTICATED")
	g.Query(t, files.getCredentials("retained"), linearQuery).RequireOK(t)
	assertContains(t, g.Logs(), "cannot reload all of the configuration", "empty credential")
	assertEqual(t, "the metric", g.ReadMetric(t, "switchboard_config_ok"), 0)
}

func TestSIGHUPWithNothingToReload(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, startSmallSimulator(t).URL)
	_ = g.Signal(syscall.SIGHUP)
	gatewaytest.WaitUntil(t, "a line in the log", func() bool { return strings.Contains(g.Logs(), "received a reload signal") })
	g.Query(t, watcher, linearQuery).RequireOK(t)
}

func TestRotationUnderLoadFailsNoRequest(t *testing.T) {
	t.Parallel()
	files, providers := newConfigDirectory(t), startSmallSimulator(t)
	oldKeyPair, newKeyPair := newKeyPair(t, "old"), newKeyPair(t, "new")
	flags := append(oldKeyPair.install(files), files.writeClients(false, "old"))
	redis := redistest.Start(t).URL()
	var replicas []*gatewaytest.Gateway
	for range 3 {
		g := gatewaytest.Start(t, providers.URL, slices.Concat(flags, longRedisTimeoutFlags(redis))...)
		trustCertificates(g, oldKeyPair, newKeyPair).DisableKeepAlives = true // so that every request gets the active certificate
		replicas = append(replicas, g)
	}

	var key atomic.Pointer[gatewaytest.Credentials]
	key.Store(new(files.getCredentials("old")))
	var response atomic.Int64
	var inUse sync.RWMutex // held by each request, so that the old key is not revoked during one
	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for _, g := range slices.Concat(replicas, replicas) {
		load.Go(func() {
			for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
				inUse.RLock()
				r, err := g.Do(t.Context(), gatewaytest.Request{Credentials: *key.Load(), Query: serverManagedQuery})
				inUse.RUnlock()
				if response.Add(1); err != nil || r.Status != 200 || len(r.Errors) > 0 {
					t.Errorf("got %v, %v", r, err)
					return
				}
			}
		})
	}
	isAdmitted := func(g *gatewaytest.Gateway, client string) bool {
		return len(g.Query(t, files.getCredentials(client), serverManagedQuery).Errors) == 0
	}

	// No signal is sent for this step: the replicas detect the changed files.
	files.writeFile("reason", simulator.ReasonKey("rotated"))
	files.writeClients(false, "old", "new")
	newKeyPair.install(files)
	for _, g := range replicas {
		gatewaytest.WaitUntil(t, "the new files", func() bool { return isAdmitted(g, "new") && getCertificateName(t, g) == "new" })
	}
	inUse.Lock()
	key.Store(new(files.getCredentials("new")))
	inUse.Unlock()
	providers.Revoke(serverManagedAccount.Reason)
	files.writeClients(false, "new")
	for _, g := range replicas {
		sendSIGHUP(t, g, "clients")
		assertEqual(t, "the old key works", isAdmitted(g, "old"), false)
		assertContains(t, string(g.Query(t, files.getCredentials("new"), `{ organization { service(id: "personal-mcp") { name } } }`).Data), simulator.Marker(simulator.ReasonKey("rotated")))
	}
	t.Log(response.Load(), "requests")
}

func TestCheckTriesEachAccountOfAClientsFile(t *testing.T) {
	t.Parallel()
	files, providers := newConfigDirectory(t), startSmallSimulator(t)
	file := files.writeClients(false, "web")
	// A key in the environment that an account holds too is tried once.
	results, outcome := runCheck(t, providers.URL, newBearerCredentials(serverManagedAccount.Reason), file)
	assertEqual(t, "results and status", []any{results, outcome.ExitCode}, []any{".++++++++", 0})

	providers.Revoke(serverManagedAccount.TurnZero)
	results, outcome = runCheck(t, providers.URL, gatewaytest.Credentials{}, file)
	assertEqual(t, "results and status", []any{results, outcome.ExitCode}, []any{".+++++++F", 1})
	assertContains(t, outcome.Stdout, "main: TurnZero connections: Set accounts.main.turnzero to a current credential")
	assertNotContains(t, "the output", outcome.Stdout, serverManagedAccount.Reason, serverManagedAccount.TurnZero)

	files.writeManifest("manifest.json", "a1", "query Outdated { nope }")
	results, outcome = runCheck(t, providers.URL, gatewaytest.Credentials{}, files.writeClients(false, "web, documents: manifest.json"))
	assertEqual(t, "results and status", []any{results, outcome.ExitCode}, []any{".F", 1})
	assertContains(t, outcome.Stdout, "clients.yaml:5: documents names an invalid manifest", "Outdated")
}
