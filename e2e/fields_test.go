package e2e

import (
	"strings"
	"testing"
	"time"

	"switchboard/internal/testutil/gatewaytest"
)

func TestEveryDocumentedFieldIsReturned(t *testing.T) {
	t.Parallel()
	runGraphCases(t, []graphCase{{
		name:  "self",
		query: `{ organization { id name slug } }`,
		data:  `{"organization": {"id": "org_1", "name": "Société Modèle 株式会社", "slug": "modele"}}`,
	}, {
		name: "services",
		query: `{ organization { services { nodes {
			id name icon description status statusReason offerings { id adapter providerId name connectable reason }
		} } } }`,
		data: `{"organization": {"services": {"nodes": [
			{"id": "linear", "name": "linear", "icon": "https://icons.example.com/linear.svg?size=2&dark",
			 "description": "Issues <b>&</b> \"cycles\"\n\\ \u2028 🚀 🚦", "status": "CONNECTED", "statusReason": "All is well",
			 "offerings": [{"id": "o1", "adapter": "MCP", "providerId": "linear-mcp", "name": "Linear MCP", "connectable": true, "reason": null}]},
			{"id": "sentry", "name": "Sentry", "icon": null, "description": "", "status": "NEEDS_ATTENTION", "statusReason": "Token expired",
			 "offerings": []},
			{"id": "kintai", "name": "勤怠管理", "icon": null, "description": "休暇の申請", "status": "NOT_CONNECTED", "statusReason": "Nobody has signed in",
			 "offerings": [{"id": "o2", "adapter": "NATIVE", "providerId": "kintai-app", "name": "アプリ", "connectable": false, "reason": "Admins only"}]}
		]}}}`,
	}, {
		name: "connections of services",
		query: `{ organization { services { nodes { connections {
			id provider recordId adapter serviceId name accountId accountName ownerUserId scope method capabilities
			auth { type authorized } status statusReason checkedAt lastSuccessfulCheckAt canManage pending
			actions { check { ...A } reconnect { ...A } disconnect { ...A } remove { ...A } cancel { ...A } }
		} } } } }
		fragment A on ActionSupport { supported reason }`,
		data: `{"organization": {"services": {"nodes": [
			{"connections": [{
				"id": "c1", "provider": "REASON", "recordId": "rec-linear", "adapter": "MCP", "serviceId": "linear", "name": "Roadmap",
				"accountId": "acct-7", "accountName": "Équipe produit", "ownerUserId": "usr_ops", "scope": "PERSONAL",
				"method": "oauth", "capabilities": ["résumés", "tools"], "auth": {"type": "oauth2", "authorized": true},
				"status": "CONNECTED", "statusReason": "Checked just now",
				"checkedAt": "2026-03-01T10:30:00Z", "lastSuccessfulCheckAt": "2026-02-28T09:00:00.25Z", "canManage": true, "pending": false,
				"actions": {
					"check": {"supported": true, "reason": null},
					"reconnect": {"supported": false, "reason": "no reconnect"},
					"disconnect": {"supported": true, "reason": null},
					"remove": {"supported": true, "reason": null},
					"cancel": {"supported": false, "reason": "no cancel"}}}]},
			{"connections": [{
				"id": "c1", "provider": "REASON", "recordId": "rec-sentry", "adapter": "NATIVE", "serviceId": "sentry", "name": "alerts",
				"accountId": null, "accountName": "On-call rota", "ownerUserId": null, "scope": "ORGANIZATION",
				"method": "api_key", "capabilities": [], "auth": {"type": "api_key", "authorized": null},
				"status": "NEEDS_ATTENTION", "statusReason": "The key was rotated",
				"checkedAt": null, "lastSuccessfulCheckAt": null, "canManage": false, "pending": true,
				"actions": {
					"check": {"supported": false, "reason": "no check"},
					"reconnect": {"supported": true, "reason": null},
					"disconnect": {"supported": false, "reason": "no disconnect"},
					"remove": {"supported": true, "reason": "may remove"},
					"cancel": {"supported": true, "reason": null}}}]},
			{"connections": []}
		]}}}`,
	}, {
		name:  "Reasons",
		query: `{ organization { reasons { id name main mine } } }`,
		data: `{"organization": {"reasons": [
			{"id": "` + reasonA + `", "name": "Veille réglementaire", "main": true, "mine": false},
			{"id": "` + reasonB + `", "name": "翻訳", "main": false, "mine": true}]}}`,
	}, {
		name: "plugin settings",
		query: `{ organization { pluginSettings(reasonIds: ["` + reasonA + `"], slugs: ["linear", "sentry"]) {
			slug reasonId teamReason mode reasonConnectionId allowance excluded canManageMode canManageExclusion
		} } }`,
		data: `{"organization": {"pluginSettings": [
			{"slug": "linear", "reasonId": "` + reasonA + `", "teamReason": true, "mode": "SHARED", "reasonConnectionId": "rec-linear",
			 "allowance": {"units": 9007199254740993, "tiers": [1.5, null, "größer"], "nested": {"on": true}},
			 "excluded": false, "canManageMode": true, "canManageExclusion": false},
			{"slug": "sentry", "reasonId": "` + reasonA + `", "teamReason": false, "mode": null, "reasonConnectionId": null,
			 "allowance": null, "excluded": true, "canManageMode": false, "canManageExclusion": false}]}}`,
	}, {
		name:    "plugin settings of members",
		replies: editReply(linearRoute, `"shared"`, `"member"`, `mode": true`, `mode": false`, `exclusion": false`, `exclusion": true`),
		query:   `{ organization { reason(id: "` + reasonA + `") { pluginSettings(slug: "linear") { teamReason mode canManageMode canManageExclusion } } } }`,
		data:    `{"organization": {"reason": {"pluginSettings": {"teamReason": true, "mode": "MEMBER", "canManageMode": false, "canManageExclusion": true}}}}`,
	}, {
		name:  "TurnZero",
		query: `{ turnZero { connections { id provider name status clientId signedInAt renewedAt expiresAt } } }`,
		data: `{"turnZero": {"connections": [
			{"id": "c1", "provider": "TURNZERO", "name": "Build runner", "status": "CONNECTED", "clientId": "Build runner",
			 "signedInAt": "2026-01-01T13:00:00Z", "renewedAt": "2026-02-01T00:00:00Z", "expiresAt": "2999-01-01T00:00:00Z"},
			{"id": "t2", "provider": "TURNZERO", "name": "outil-réseau", "status": "NOT_CONNECTED", "clientId": "outil-réseau",
			 "signedInAt": "2020-01-01T00:00:00Z", "renewedAt": null, "expiresAt": "2020-02-01T00:00:00Z"}]}}`,
	}})
}

func TestLookupsAndLinks(t *testing.T) {
	t.Parallel()
	const linked = `{ organization { pluginSettings(reasonIds: ["` + reasonA + `"], slugs: ["linear"]) { connection { name } reason { name } } } }`
	runGraphCases(t, []graphCase{{
		name:  "the workspace by id and by slug",
		query: `{ a: organization(id: "org_1") { id } b: organization(id: "modele") { id } }`,
		data:  `{"a": {"id": "org_1"}, "b": {"id": "org_1"}}`,
	}, {
		name:  "a service, and an unknown one",
		query: `{ organization { a: service(id: "sentry") { name } b: service(id: "unheard-of") { name } } }`,
		data:  `{"organization": {"a": {"name": "Sentry"}, "b": null}}`,
	}, {
		name:  "a Reason in upper case, and an unknown one",
		query: `{ organization { a: reason(id: "` + strings.ToUpper(reasonA) + `") { id name } b: reason(id: "cccccccc-0000-4000-8000-00000000000c") { id } } }`,
		data:  `{"organization": {"a": {"id": "` + reasonA + `", "name": "Veille réglementaire"}, "b": null}}`,
	}, {
		name:  "connection to service and back",
		query: `{ connections(filter: {providers: [REASON]}) { nodes { ... on ServiceConnection { service { id connections { name } } } } } }`,
		data: `{"connections": {"nodes": [
			{"service": {"id": "sentry", "connections": [{"name": "alerts"}]}},
			{"service": {"id": "linear", "connections": [{"name": "Roadmap"}]}}]}}`,
	}, {
		name:  "settings to connection and Reason",
		query: linked,
		data:  `{"organization": {"pluginSettings": [{"connection": {"name": "Roadmap"}, "reason": {"name": "Veille réglementaire"}}]}}`,
	}, {
		name:    "settings to a connection that the caller cannot see",
		replies: editReply(linearRoute, "rec-linear", "rec-hidden"),
		query:   linked,
		data:    `{"organization": {"pluginSettings": [{"connection": null, "reason": {"name": "Veille réglementaire"}}]}}`,
	}, {
		name:    "settings never link to a native connection",
		replies: editReply(linearRoute, "rec-linear", "rec-sentry"),
		query:   linked,
		data:    `{"organization": {"pluginSettings": [{"connection": null, "reason": {"name": "Veille réglementaire"}}]}}`,
	}, {
		name:    "a failed link affects no other field",
		replies: replyScript{connectionsRoute: {body: "null"}},
		query:   linked,
		data:    `{"organization": {"pluginSettings": [{"connection": null, "reason": {"name": "Veille réglementaire"}}]}}`,
		errors:  []string{"UPSTREAM_INVALID at organization.pluginSettings.0.connection"},
	}})
}

func TestKeysDistinguishConnectionsWithOneID(t *testing.T) {
	t.Parallel()
	gateway := startScripted(t)
	type list struct{ Nodes []struct{ ID, Key string } }
	response := gateway.Query(t, gateway.newCaller(nil), `{ connections { nodes { id key } } }`).RequireOK(t)
	keys := map[string]bool{}
	for _, node := range gatewaytest.Decode[struct{ Connections list }](t, response).Connections.Nodes {
		if node.ID == "c1" {
			keys[node.Key] = true
		}
	}
	assertEqual(t, "keys of the three connections with the id c1", len(keys), 3)
}

func TestFetchedAtIsTheTimeOfTheProviderCall(t *testing.T) {
	t.Parallel()
	gateway, _ := startSimulated(t, "--no-response-cache")
	const query = `{ turnZero { freshness { fetchedAt stale } } }`
	before := time.Now().Truncate(time.Second)
	first := gateway.Query(t, supportTeam, query).RequireOK(t)
	after := time.Now()

	freshness := gatewaytest.Decode[struct {
		TurnZero struct {
			Freshness struct {
				FetchedAt time.Time
				Stale     bool
			}
		}
	}](t, first).TurnZero.Freshness
	if at := freshness.FetchedAt; freshness.Stale || at.Before(before) || at.After(after) || at.Location() != time.UTC {
		t.Errorf("expected fresh data fetched from %v to %v, in UTC, got %s", before, after, first)
	}
	assertResponse(t, gateway.Query(t, supportTeam, query), string(first.Data))
}
