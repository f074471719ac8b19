package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"switchboard/internal/testutil/child"
	"switchboard/internal/testutil/gatewaytest"
	"switchboard/upstream/simulator"
)

func TestMonitorFollowsAnAccount(t *testing.T) {
	t.Parallel()
	files, providers := newConfigDirectory(t), startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, "--max-subscriptions=1", "--only-documents", files.writeClients(true))
	waitUntilMetricEquals(t, g, 7, "switchboard_connections", "account", "main")
	var expiries float64
	providers.EditSignIns(func(all []simulator.SignIn) []simulator.SignIn {
		for _, signIn := range all {
			expiries += float64(signIn.ExpiresAt.Unix())
		}
		return all
	})
	waitUntilMetricEquals(t, g, expiries, "switchboard_sign_in_expiry_timestamp_seconds", "provider", "turnzero")
	breakLinear(providers)
	linear := []string{"service", "linear", "status", "needs_attention"}
	waitUntilMetricEquals(t, g, 1, "switchboard_connection_unhealthy", linear...)
	assertNotContains(t, "the metrics", string(g.Get(t, g.AdminURL+"/metrics").Body), providers.Connections()[0].AccountName, serverManagedAccount.Reason)

	providers.Revoke(serverManagedAccount.Reason)
	waitUntilMetricEquals(t, g, 1, "switchboard_source_state", "provider", "reason", "state", "rejected")
	waitUntilMetricEquals(t, g, 1, "switchboard_source_state", "provider", "turnzero", "state", "fresh")
	waitUntilMetricEquals(t, g, 1, "switchboard_connection_unhealthy", linear...)

	files.writeFile("reason", simulator.ReasonKey("rotated"))
	sendSIGHUP(t, g, "clients")
	waitUntilMetricEquals(t, g, 2, "switchboard_source_state", "state", "fresh")
	providers.SetFault(reasonDown, simulator.Fault{Kind: simulator.ServerError})
	waitUntilMetricEquals(t, g, 1, "switchboard_source_state", "provider", "reason", "state", "stale")
}

func TestOnlyAnAccountsRejectedCredentialIsAnError(t *testing.T) {
	t.Parallel()
	s := startClientsFixture(t, true)
	s.providers.Revoke(serverManagedAccount.TurnZero)
	s.Query(t, newBearerCredentials("someone's-own-mistake"), serverManagedQuery)
	s.Query(t, newBearerCredentials(s.key), serverManagedQuery)
	if s.ReadMetric(t, "switchboard_credential_rejected_timestamp_seconds", "account", "main", "provider", "turnzero") == 0 {
		t.Error("the rejection is not in the metrics")
	}
	s.assertNoCredentialLeaked(t)
	assertEqual(t, "errors in the log", strings.Count(s.Logs(), `"level":"ERROR"`), 1)
	assertContains(t, s.Logs(), `rejected an account's credential; replace it","account":"main","provider":"turnzero"`)
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	if out, err := exec.Command(child.SkipUnlessInstalled(t, "promtool"), "test", "rules", "../deploy/alerts_test.yaml").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

// The rules' own tests use synthetic series, so only this test detects a renamed metric.
func TestAlertRulesNameRealMetrics(t *testing.T) {
	t.Parallel()
	files, providers := newConfigDirectory(t), startSmallSimulator(t)
	breakLinear(providers)
	clientsFile := files.writeFile("clients.yaml", "version: 1\naccounts: {main: {reason: {file: reason}, turnzero: {file: turnzero}, history: true,"+
		" webhooks: [{name: chat, format: slack, url: {file: chat}}]}}")
	files.writeFile("chat", gatewaytest.Serve(t, http.NotFoundHandler()))
	g := gatewaytest.Start(t, providers.URL, append(newKeyPair(t, "gateway").install(files),
		fastRenewalFlag, "--clients="+clientsFile, "--database-url=sqlite:"+filepath.Join(files.dir, "history.db"))...)
	waitUntilMetricEquals(t, g, 7, "switchboard_connections")
	providers.Revoke(serverManagedAccount.Reason)
	waitUntilMetricEquals(t, g, 1, "switchboard_source_state", "state", "rejected")
	scrape := string(g.Get(t, g.AdminURL+"/metrics").Body)
	for _, name := range findInManual(t, "../deploy/alerts.yaml", `(switchboard_\w+)`) {
		assertContains(t, scrape, "# TYPE "+name+" ")
	}
}

func TestPrometheusAlertsOnABrokenConnection(t *testing.T) {
	t.Parallel()
	prometheus, files, providers := child.SkipUnlessInstalled(t, "prometheus"), newConfigDirectory(t), startSmallSimulator(t)
	g := gatewaytest.Start(t, providers.URL, fastRenewalFlag, files.writeClients(true))
	rules, _ := filepath.Abs("../deploy/alerts.yaml")
	config := files.writeFile("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: switchboard, static_configs: [{targets: [%q]}]}]
`, rules, strings.TrimPrefix(g.AdminURL, "http://")))
	log, err := os.Create(filepath.Join(files.dir, "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), prometheus, "--config.file="+config, "--storage.tsdb.path="+filepath.Join(files.dir, "data"), "--web.listen-address=127.0.0.1:0")
	cmd.Stderr, cmd.SysProcAttr = log, child.DieWithParent()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	var address [][]byte
	gatewaytest.WaitUntil(t, "Prometheus to listen", func() bool {
		text, _ := os.ReadFile(log.Name())
		address = regexp.MustCompile(`msg="Listening on" .*address=(127\.0\.0\.1:\d+)\s`).FindSubmatch(text)
		return address != nil
	})
	hasResult := func(expression string) bool {
		response := g.Get(t, fmt.Sprintf("http://%s/api/v1/query?query=%s", address[1], url.QueryEscape(expression)))
		return strings.Contains(string(response.Data), `"value"`)
	}

	const alert = `ALERTS{alertname="SwitchboardConnectionUnhealthy", alertstate="firing", account="main", service="linear"}`
	gatewaytest.WaitUntil(t, "a scrape", func() bool { return hasResult(`switchboard_connections{provider="reason"}`) })
	if hasResult(alert) {
		t.Fatal("the alert fires for a healthy connection")
	}
	breakLinear(providers)
	gatewaytest.WaitUntil(t, "the alert", func() bool { return hasResult(alert) })
}
