package clients_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"switchboard/graph"
	"switchboard/history/webhook"
	"switchboard/server/reload"
)

const (
	webhookURL    = "https://hooks.example.com/marker"
	webhookSecret = "whsec_c2VjcmV0LW1hcmtlci1zZWNyZXQtbWFya2Vy"
	webhooksFile  = `version: 1
accounts:
  main:
    reason: {env: KEY}
    history: true
    webhooks:
      - name: audit
        url: {env: URL}
        secret: {env: SECRET}
      - name: chat
        url: {env: URL}
        format: Slack
        kinds: [CONNECTION_BROKEN, connection.recovered]
        delay: 1m 30s
`
)

func setWebhookVariables(t *testing.T) {
	t.Setenv("KEY", "marker")
	t.Setenv("URL", "\uFEFF"+webhookURL+"\r\n")
	t.Setenv("SECRET", webhookSecret+"\n")
	t.Setenv("QUOTED", `"`+webhookURL+`"`)
}

func TestWebhooks(t *testing.T) {
	setWebhookVariables(t)
	accounts, _ := mustLoad(t, writeClientsFile(t, webhooksFile)).Accounts()
	providers := []graph.Provider{graph.ProviderReason}
	if diff := cmp.Diff([]webhook.Config{
		{Account: "main", Name: "audit", URL: webhookURL, Secret: webhookSecret, Format: webhook.Standard, Providers: providers},
		{
			Account: "main", Name: "chat", URL: webhookURL, Format: webhook.Slack, Providers: providers,
			Kinds: []graph.EventKind{graph.EventKindConnectionBroken, graph.EventKindConnectionRecovered}, Delay: 90 * time.Second,
		},
	}, accounts[0].Webhooks); diff != "" {
		t.Errorf("-expected +actual:\n%s", diff)
	}
}

func TestInvalidWebhookIsPausedOnReload(t *testing.T) {
	setWebhookVariables(t)
	for _, c := range []struct{ old, replacement, message, remaining string }{
		{"history: true", "monitor: true", ":6: webhooks needs history: true", ""},
		{"name: chat", "name: audit", ":10: a webhook has the same name as the one on line 7", ""},
		{"name: audit", "name: " + webhookURL, ":7: name is logged", "chat"},
		{"{env: URL}", webhookURL, ":8: url must be {env: VARIABLE} or {file: PATH}", "chat"},
		{"{env: URL}", "", ":8: url is missing", "chat"},
		{"{env: URL}", "{env: QUOTED}", ":8: env must refer to one https://", "chat"},
		{"{env: URL}", "{file: '" + webhookURL + "'}", ":8: file cannot be read", "chat"},
		{"{env: SECRET}", "{env: KEY}", ":9: env must refer to whsec_", "chat"},
		{"{env: SECRET}", "", ":9: secret is missing", "chat"},
		{"Slack", "teams", ":12: format must be standard or slack", "audit"},
		{"kinds:", "kind:", ":13: unknown field", "audit"},
		{"CONNECTION_BROKEN", "BROKEN", ":13: an entry of kinds must be one of [CONNECTION_ADDED ", "audit"},
		{"[CONNECTION_BROKEN, connection.recovered]", "[]", ":13: kinds must be one of", "audit"},
		{"1m 30s", "90", ":14: delay must be a duration with a unit", "audit"},
		{"1m 30s", "-1m", ":14: delay must be", "audit"},
		{"1m 30s", "25h", ":14: delay must be", "audit"},
	} {
		path := writeClientsFile(t, webhooksFile)
		directory := mustLoad(t, path)
		if err := os.WriteFile(path, []byte(strings.Replace(webhooksFile, c.old, c.replacement, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		err := directory.Load(os.ReadFile)
		if !errors.Is(err, reload.ErrPartial) || !strings.Contains(err.Error(), c.message) || strings.Contains(err.Error(), "marker") {
			t.Errorf("%q: got %v, expected %q and no secret", c.replacement, err, c.message)
		}
		accounts, _ := directory.Accounts()
		remaining := ""
		for _, config := range accounts[0].Webhooks {
			remaining += config.Name
		}
		if remaining != c.remaining {
			t.Errorf("%q: the remaining webhooks are %q, expected %q", c.replacement, remaining, c.remaining)
		}
	}
}
