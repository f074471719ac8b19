package e2e

import "testing"

func TestUnknownAndInvalidValuesAffectNoOtherField(t *testing.T) {
	t.Parallel()
	runGraphCases(t, []graphCase{{
		name:    "unknown fields",
		replies: editReply(connectionsRoute, `"services"`, `"added": {"services": 1}, "services"`, `"recordId"`, `"Name": [null], "recordId"`),
		query:   `{ organization { service(id: "sentry") { connections { name } } } }`,
		data:    `{"organization": {"service": {"connections": [{"name": "alerts"}]}}}`,
	}, {
		name: "unknown enum values",
		replies: editReply(connectionsRoute,
			"needs_attention", "paused", "needs_attention", "paused", `"native"`, `"webhook"`, `"organization"`, `"team"`),
		query: `{
			organization { service(id: "sentry") { status connections { status adapter scope } } }
			connections(filter: {statuses: [UNKNOWN]}) { counts { unknown } nodes { name } }
		}`,
		data: `{
			"organization": {"service": {"status": "UNKNOWN", "connections": [{"status": "UNKNOWN", "adapter": "UNKNOWN", "scope": "UNKNOWN"}]}},
			"connections": {"counts": {"unknown": 1}, "nodes": [{"name": "alerts"}]}}`,
	}, {
		name:    "an unknown mode",
		replies: editReply(linearRoute, `"shared"`, `"pooled"`),
		query:   `{ organization { pluginSettings(reasonIds: ["` + reasonA + `"], slugs: ["linear"]) { mode } } }`,
		data:    `{"organization": {"pluginSettings": [{"mode": "UNKNOWN"}]}}`,
	}, {
		name:    "invalid timestamps of Reason",
		replies: editReply(connectionsRoute, `"2026-03-01T12:30:00+02:00"`, `"yesterday"`, `"lastSuccessfulCheckAt": null`, `"lastSuccessfulCheckAt": 1767225600`),
		query:   `{ organization { services { nodes { connections { name checkedAt last: lastSuccessfulCheckAt } } } } }`,
		data: `{"organization": {"services": {"nodes": [
			{"connections": [{"name": "Roadmap", "checkedAt": null, "last": "2026-02-28T09:00:00.25Z"}]},
			{"connections": [{"name": "alerts", "checkedAt": null, "last": null}]},
			{"connections": []}]}}}`,
		errors: []string{
			"UPSTREAM_INVALID at organization.services.nodes.0.connections.0.checkedAt",
			"UPSTREAM_INVALID at organization.services.nodes.1.connections.0.last",
		},
	}, {
		name:    "an invalid timestamp that is not selected",
		replies: editReply(connectionsRoute, `"2026-03-01T12:30:00+02:00"`, `"yesterday"`),
		query:   `{ organization { service(id: "linear") { connections { name } } } }`,
		data:    `{"organization": {"service": {"connections": [{"name": "Roadmap"}]}}}`,
	}, {
		name:    "an invalid expiry",
		replies: editReply(turnZeroRoute, `"2999-01-01T00:00:00Z"`, `"never"`),
		query:   `{ turnZero { connections { status expiresAt } } }`,
		data: `{"turnZero": {"connections": [
			{"status": "UNKNOWN", "expiresAt": null}, {"status": "NOT_CONNECTED", "expiresAt": "2020-02-01T00:00:00Z"}]}}`,
		errors: []string{"UPSTREAM_INVALID at turnZero.connections.0.expiresAt"},
	}, {
		name: "lists that really are empty",
		replies: replyScript{
			connectionsRoute: {body: `{"services": []}`},
			reasonsRoute:     {body: `{"items": []}`},
			turnZeroRoute:    {body: `{"contract_version": 1, "connections": []}`},
		},
		query: `{ organization { services { nodes { id } } reasons { id } } turnZero { connections { id } } }`,
		data:  `{"organization": {"services": {"nodes": []}, "reasons": []}, "turnZero": {"connections": []}}`,
	}})
}

func TestWrongShapeIsAnErrorAndNeverAnEmptyList(t *testing.T) {
	t.Parallel()
	var cases []graphCase
	for _, resource := range []struct {
		route, query, data, path string
		edits                    [][2]string
	}{{
		selfRoute, `{ organization { id } }`, `{"organization": null}`, "organization",
		[][2]string{{`"org_1"`, `17`}},
	}, {
		connectionsRoute, `{ organization { services { totalCount } } }`, `{"organization": {"services": null}}`, "organization.services",
		[][2]string{
			{`"services": [`, `"services": null, "old": [`}, {`"services": [`, `"services": [null, `},
			{`"canManage": false`, `"canManage": "no"`}, {`"recordId"`, `"record_id"`}, {`"offerings": []`, `"offerings": {}`},
		},
	}, {
		reasonsRoute, `{ organization { reasons { id } } }`, `{"organization": {"reasons": null}}`, "organization.reasons",
		[][2]string{{`"items"`, `"data"`}, {`"items"`, `"has_next_page": true, "items"`}},
	}, {
		linearRoute, `{ organization { pluginSettings(reasonIds: ["` + reasonA + `"], slugs: ["linear"]) { excluded } } }`,
		`{"organization": {"pluginSettings": [null]}}`, "organization.pluginSettings.0",
		[][2]string{{`"excluded": false,`, ``}, {`"excluded": false`, `"excluded": null`}},
	}, {
		turnZeroRoute, `{ turnZero { connections { id } } }`, `{"turnZero": null}`, "turnZero",
		[][2]string{{`"contract_version": 1`, `"contract_version": 2`}, {`"contract_version": 1,`, ``}, {`"connections"`, `"items"`}},
	}} {
		add := func(name string, replies replyScript) {
			cases = append(cases, graphCase{
				name: resource.path + " " + name, replies: replies,
				query: resource.query, data: resource.data, errors: []string{"UPSTREAM_INVALID at " + resource.path},
			})
		}
		defaultBody := defaultReplies[resource.route].body
		for name, body := range map[string]string{
			"empty": "", "null": "null", "no fields": "{}", "a list": "[]", "HTML": "<html>Back soon</html>",
			"truncated": defaultBody[:len(defaultBody)/2], "twice": defaultBody + defaultBody,
		} {
			add(name, replyScript{resource.route: {body: body}})
		}
		for _, edit := range resource.edits {
			add(edit[0]+" as "+edit[1], editReply(resource.route, edit[0], edit[1]))
		}
	}
	runGraphCases(t, cases)
}
