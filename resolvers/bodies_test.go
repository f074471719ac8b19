package resolvers

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"switchboard/graph"
	"switchboard/resolvers/internal/catalog"
	"switchboard/upstream/strictjson"
)

const (
	actionBody     = `{"supported":true,"reason":null}`
	connectionBody = `{"id":"c","recordId":"r","adapter":"mcp","serviceId":"s","name":"Né","accountId":null,"accountName":"a","ownerUserId":null,
		"scope":"personal","method":"m","capabilities":[],"auth":{"type":"oauth","authorized":null},"status":"later","reason":"",
		"checkedAt":"2026-01-01T00:00:00+01:00","lastSuccessfulCheckAt":7,"canManage":true,"pending":false,
		"actions":{"check":` + actionBody + `,"reconnect":` + actionBody + `,"disconnect":` + actionBody + `,"remove":` + actionBody + `,"cancel":` + actionBody + `}}`
	catalogBody = `{"services":[{"id":"s","name":"S","icon":null,"description":"","status":"connected","reason":"","offerings":[],"connections":[` + connectionBody + `]}]}`
)

// decodeAndBuild returns ok == false if body is rejected.
func decodeAndBuild[A, V any](t *testing.T, body []byte, build func(*A, time.Time) V) (value V, ok bool) {
	payload := new(A)
	if err := strictjson.Decode(bytes.NewReader(body), payload); err != nil {
		if strings.Contains(err.Error(), "SECRET") {
			t.Errorf("the error quotes the body: %v", err)
		}
		return value, false
	}
	if !json.Valid(body) {
		t.Errorf("accepted %q, which is not JSON", body)
	}
	return build(payload, time.Now()), true
}

// Every provider response must be either rejected or converted to models that serialize as valid JSON.
func FuzzProviderBodies(f *testing.F) {
	for _, seed := range []string{
		catalogBody, catalogBody[:200], catalogBody + "x", `{"services":null}`, `{"services":["SECRET"]}`, `{}`, `null`, `[]`, `<html>SECRET`, ``,
		`{"org_id":null}`, `{"items":[{"id":"A","name":"\ud800"},{"id":"a","name":"twice"}]}`,
		`{"contract_version":1,"connections":[{"id":"1","client_id":"cli","signed_in_at":"soon","expires_at":"9999-12-31T23:59:59-10:00"}]}`,
		`{"slug":"s","reason_id":"R","team_reason":true,"excluded":false,"can_manage_mode":true,"can_manage_exclusion":true,"allowance":{"n":` + "\n" + `1e999,"n":"` + "\xff" + `"}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		decodeAndBuild(t, body, newWorkspace)
		if list, ok := decodeAndBuild(t, body, newReasonList); ok && (list.all == nil || len(list.all) != len(list.byID)) {
			t.Errorf("%d Reasons under %d ids", len(list.all), len(list.byID))
		}
		if services, ok := decodeAndBuild(t, body, catalog.New); ok {
			for _, node := range services.Connections().Nodes() {
				if connection := node.(*graph.ServiceConnection); !connection.Status.IsValid() || !utf8.ValidString(connection.Name) {
					t.Errorf("connection %+v has an invalid status or name", connection)
				}
			}
		}
		if account, ok := decodeAndBuild(t, body, catalog.NewAccount); ok {
			for _, connection := range account.Connections {
				if text, err := connection.ExpiresAt.AppendJSON(nil); err == nil && json.Unmarshal(text, new(time.Time)) != nil {
					t.Errorf("expiresAt is %s", text)
				}
			}
		}
		if settings, ok := decodeAndBuild(t, body, newPluginSettings); ok && settings.Allowance != nil {
			if text := string(*settings.Allowance); !json.Valid([]byte(text)) || !utf8.ValidString(text) || strings.ContainsAny(text, "\r\n") {
				t.Errorf("allowance is %q", text)
			}
		}
	})
}
