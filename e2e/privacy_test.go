package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

const everythingQuery = `{
	organization {
		name
		services(filter: {search: "personal"}) { nodes { name connections { accountName ownerUserId } } }
		reasons { name pluginSettings(slug: "linear") { allowance } }
	}
	turnZero { connections { id clientId } }
}`

// assertOwnMarkers checks that a response contains the markers of the caller's two credentials, and no others.
func assertOwnMarkers(t *testing.T, response *gatewaytest.Response, caller gatewaytest.Credentials) {
	t.Helper()
	found := gatewaytest.MarkerPattern.FindAllString(string(response.RequireOK(t).Body), -1)
	expected := []string{simulator.Marker(caller.Reason), simulator.Marker(caller.TurnZero)}
	slices.Sort(found)
	slices.Sort(expected)
	assertEqual(t, "markers", slices.Compact(found), expected)
}

func TestCallersOfOneWorkspaceNeverSeeEachOthersData(t *testing.T) {
	t.Parallel()
	gateway, providers, store := startOnRedis(t)
	finance := gatewaytest.NewCaller("finance")
	callers := []gatewaytest.Credentials{
		supportTeam, finance, gatewaytest.NewCaller("Support"),
		{Reason: supportTeam.Reason, TurnZero: finance.TurnZero},
		{Reason: finance.Reason, TurnZero: supportTeam.TurnZero},
	}
	queryConcurrently := func(gateway *gatewaytest.Gateway) {
		var waits []func() *gatewaytest.Response
		for _, caller := range callers {
			waits = append(waits, gateway.SendAsync(t, gatewaytest.Request{Credentials: caller, Query: everythingQuery}))
		}
		for i, wait := range waits {
			assertOwnMarkers(t, wait(), callers[i])
		}
	}
	queryConcurrently(gateway)
	queryConcurrently(gateway)
	queryConcurrently(gatewaytest.Start(t, providers.URL, longRedisTimeoutFlags(store.URL())...))

	for _, outsider := range []gatewaytest.Credentials{{}, {Reason: supportTeam.TurnZero, TurnZero: supportTeam.Reason}} {
		assertResponse(t, gateway.Query(t, outsider, everythingQuery), `{"organization": null, "turnZero": null}`,
			"UNAUTHENTICATED at organization", "UNAUTHENTICATED at turnZero")
	}
}

func TestNoCredentialOrAccountAppearsInRedisLogsOrMetrics(t *testing.T) {
	t.Parallel()
	gateway, providers, store := startOnRedis(t, "--log-level=debug")
	rejected := gatewaytest.Credentials{Reason: "reason_refused_key", TurnZero: "tz_refused_token"}
	failing := gatewaytest.NewCaller("failing")
	providers.SetFault(simulator.Match{Credential: failing.Reason}, simulator.Fault{Status: 500, Body: "no " + failing.Reason})
	secrets := []string{"@example.com", simulator.OrgID, simulator.OrgName, simulator.Instructions, simulator.ReasonID(0), "ci-runner"}
	for _, caller := range []gatewaytest.Credentials{supportTeam, rejected, failing} {
		for _, get := range []bool{false, true} {
			response := gateway.Send(t, gatewaytest.Request{Credentials: caller, Query: everythingQuery, Get: get})
			assertNotContains(t, "a response", fmt.Sprint(response.Header, string(response.Body)), caller.Reason, caller.TurnZero, simulator.Instructions)
		}
		secrets = append(secrets, caller.Reason, caller.TurnZero, simulator.Marker(caller.Reason))
	}
	assertNotContains(t, "the metrics", string(gateway.Get(t, gateway.AdminURL+"/metrics").Body), secrets...)
	stopCleanly(t, gateway)

	assertContains(t, gateway.Logs(), `"msg":"request"`)
	assertNotContains(t, "the logs", gateway.Logs(), secrets...)
	stored := dumpRedis(t, store.Client())
	if len(stored) < 5000 {
		t.Errorf("Redis holds only %d bytes, so it was hardly used", len(stored))
	}
	assertNotContains(t, "Redis", stored, append(secrets, "linear")...)
}

// dumpRedis returns all keys and values, and checks that every key expires.
func dumpRedis(t *testing.T, client *redis.Client) string {
	var dump strings.Builder
	ctx := t.Context()
	for _, key := range client.Keys(ctx, "*").Val() {
		switch kind := client.Type(ctx, key).Val(); kind {
		case "string":
			fmt.Fprintln(&dump, key, client.Get(ctx, key).Val())
		case "hash":
			fmt.Fprintln(&dump, key, client.HGetAll(ctx, key).Val())
		case "zset":
			fmt.Fprintln(&dump, key, client.ZRange(ctx, key, 0, -1).Val())
		case "none": // It has just expired.
		default:
			t.Errorf("this test cannot read %s, a %s", key, kind)
		}
		if client.PTTL(ctx, key).Val() == -1 {
			t.Errorf("%s never expires", key)
		}
	}
	return dump.String()
}

func TestRedisEntriesBelongToOneProviderAddress(t *testing.T) {
	t.Parallel()
	first, _, store := startOnRedis(t)
	assertResponse(t, first.Query(t, supportTeam, linearQuery), linearHealthy)
	stopCleanly(t, first)

	second, otherProviders := startSimulated(t, longRedisTimeoutFlags(store.URL())...)
	breakLinear(otherProviders)
	assertResponse(t, second.Query(t, supportTeam, linearQuery), linearBroken)
}
